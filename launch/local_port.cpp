#include "launch/local_port.h"

#include <netdb.h>
#include <sys/socket.h>

#include <memory>

#include "core/error.h"

namespace farsync {

ReservedPort::ReservedPort(const Endpoint& wanted) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          ::getaddrinfo(wanted.host.c_str(), std::to_string(wanted.port).c_str(), &hints, &found)) {
    fail("cannot listen on {}: {}", wanted.text(), ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, ::freeaddrinfo);

  constexpr int kOn = 1;
  char host[NI_MAXHOST], port[NI_MAXSERV];
  socket_ = Descriptor(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket_ || ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn) != 0 ||
      ::bind(socket_.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::getsockname(socket_.get(), address->ai_addr, &address->ai_addrlen) != 0 ||
      ::getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot listen on {}: {}", wanted.text(), errno_text());
  }
  endpoint_ = {host, std::stoi(port)};
}

}  // namespace farsync
