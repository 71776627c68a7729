// An emulated long link: a relay on loopback that delays bytes, and lets them through at a set
// rate. All the connections through one relay share its link, each way.
//
// It relays streams and not packets, so loss, TCP's windows and slow start do not show in it, and
// an outage holds bytes back, as TCP would, instead of dropping them.
#pragma once

#include <memory>

#include "core/run_file.h"
#include "wan/endpoint.h"
#include "wan/event_loop.h"

namespace farsync {

class EmulatedLink {
 public:
  // `far_end` must be a numeric address.
  EmulatedLink(EventLoop& loop, const Link& link, const Endpoint& far_end);
  ~EmulatedLink();

  // Where to connect in order to reach the far end over this link.
  Endpoint near_end() const;

  // The link's events count from the first call of this. Any thread may call it.
  void start_script();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace farsync
