// The bytes of one TCP stream, through TLS or as they are.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "wan/cipher.h"
#include "wan/socket.h"

namespace farsync {

class Transport {
 public:
  // `tls` may be null.
  Transport(Socket socket, Side side, std::shared_ptr<const Tls> tls)
      : socket_(std::move(socket)), side_(side), tls_(std::move(tls)) {}

  Side side() const { return side_; }

  // Closing goes past TLS: frames say where they end, and the last says that it is the last.
  Socket& socket() { return socket_; }

  // Comes before any read or write. The coordinator goes by the first byte that arrives. So a
  // silent connection costs it no TLS state, and a peer with no credentials can be told that it
  // needs some.
  asio::awaitable<std::error_code> open();

  asio::awaitable<std::size_t> read_some(std::span<std::byte> bytes, std::error_code& error);
  asio::awaitable<std::size_t> write(std::array<asio::const_buffer, 2> parts,
                                     std::error_code& error);

  bool is_encrypted() const { return cipher_.has_value(); }

  // Only once it is open and encrypted.
  std::optional<Identity> other_side() const { return cipher_->other_side(); }

  // If an error means that the two sides' credentials do not go together, why.
  std::optional<std::string> refusal(const std::error_code& error) const;

  static bool means_closed(const std::error_code& error);

 private:
  asio::awaitable<std::error_code> receive_records(std::size_t wanted);
  asio::awaitable<std::error_code> send_records();

  Socket socket_;
  const Side side_;
  const std::shared_ptr<const Tls> tls_;
  std::optional<Cipher> cipher_;
};

}  // namespace farsync
