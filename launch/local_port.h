// A port that is kept for a child process, however often that is started again.
#pragma once

#include "core/descriptor.h"
#include "wan/endpoint.h"

namespace farsync {

// It is bound and not listened on. Linux then gives it to no other connection or server that asks
// for any port, yet lets a server that names it listen there.
class ReservedPort {
 public:
  // Port 0 is any that is free. Fails if something listens there already.
  explicit ReservedPort(const Endpoint& wanted);

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  Descriptor socket_;
  Endpoint endpoint_;
};

}  // namespace farsync
