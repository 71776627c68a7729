// How farsync opens and tunes TCP sockets.
#pragma once

#include <functional>

#include "wan/asio_time.h"
#include "wan/endpoint.h"

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>

namespace farsync {

using Socket = asio::ip::tcp::socket;
using Acceptor = asio::ip::tcp::acceptor;

// Refuses an address other than loopback, unless `anywhere`.
Acceptor listen_on(asio::io_context& context, const Endpoint& endpoint, bool anywhere);

// Hands over each connection, tuned, until the acceptor is closed.
asio::awaitable<void> accept_all(Acceptor& acceptor, std::function<void(Socket)> on_socket);

void tune(Socket& socket);

Endpoint to_endpoint(const asio::ip::tcp::endpoint& endpoint);

// For co_spawn: an exception that leaves a coroutine comes out of EventLoop::run.
inline void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

}  // namespace farsync
