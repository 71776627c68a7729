#include "wan/socket.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "core/error.h"

namespace farsync {

Acceptor listen_on(asio::io_context& context, const Endpoint& endpoint, bool anywhere) {
  try {
    const asio::ip::tcp::endpoint address =
        *asio::ip::tcp::resolver(context)
             .resolve(endpoint.host, std::to_string(endpoint.port))
             .begin();
    if (!anywhere && !address.address().is_loopback()) {
      refuse(
          "{} is not a loopback address, and whoever can reach it could read and change the model: "
          "pass --credentials (`farsync credentials` makes them), or pass --insecure if that "
          "network is private",
          endpoint.text());
    }
    Acceptor acceptor(context, address);
    ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
    return acceptor;
  } catch (const std::system_error& error) {
    fail("cannot listen on {}: {}", endpoint.text(), error.code().message());
  }
}

asio::awaitable<void> accept_all(Acceptor& acceptor, std::function<void(Socket)> on_socket) {
  asio::steady_timer pause(acceptor.get_executor());
  while (acceptor.is_open()) {
    std::error_code error;
    Socket socket =
        co_await acceptor.async_accept(asio::redirect_error(asio::use_awaitable, error));
    if (!acceptor.is_open()) break;  // Even if this one had got in just before.
    if (!error) {
      tune(socket);
      on_socket(std::move(socket));
    } else {  // Out of descriptors, most likely. Those who wait stay in the kernel's queue.
      co_await sleep_until(pause, monotonic_now() + Seconds{0.05});
    }
  }
}

void tune(Socket& socket) {
  std::error_code ignored;
  ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  socket.set_option(asio::ip::tcp::no_delay(true), ignored);

  // What the kernel has not sent yet is better left in the backlog, for any stream to take.
  constexpr int kUnsentBytes = 256 << 10;
  ::setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes,
               sizeof kUnsentBytes);

  // A link is idle between rounds, and under CUBIC each round would start slow again. Where the
  // kernel has no BBR the default stays. Buffer sizes are left alone: setting one ends autotuning.
  if (!socket.remote_endpoint(ignored).address().is_loopback()) {
    constexpr std::string_view kBbr = "bbr";
    ::setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_CONGESTION, kBbr.data(), kBbr.size());
  }
}

Endpoint to_endpoint(const asio::ip::tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

}  // namespace farsync
