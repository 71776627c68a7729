// How one end of a connection is protected. With neither field set, it keeps to loopback.
#pragma once

#include <string>

namespace farsync {

struct Security {
  std::string credentials;  // A directory with ca.crt, tls.crt and tls.key: mutual TLS.
  bool insecure = false;    // Without credentials, go beyond loopback all the same.

  bool may_leave_loopback() const { return insecure || !credentials.empty(); }

  // From FARSYNC_CREDENTIALS and FARSYNC_INSECURE=1.
  static Security from_environment();
};

}  // namespace farsync
