#include "wan/transport.h"

#include <asio/ssl/error.hpp>
#include <asio/ssl/stream.hpp>
#include <asio/write.hpp>

namespace farsync {

struct Transport::Encrypted : asio::ssl::stream<Socket&> {
  Encrypted(Socket& socket, const Tls& tls) : stream(socket, SSL_new(tls.context())) {}
};

Transport::Transport(Socket socket, Side side, std::shared_ptr<const Tls> tls)
    : socket_(std::move(socket)), side_(side), tls_(std::move(tls)) {}

Transport::~Transport() = default;

asio::awaitable<std::error_code> Transport::open() {
  std::error_code error;
  auto into_error = asio::redirect_error(asio::use_awaitable, error);
  if (side_ == Side::coordinator) {
    unsigned char first = 0;
    co_await socket_.async_receive(asio::buffer(&first, 1), Socket::message_peek, into_error);
    if (error || first != SSL3_RT_HANDSHAKE) co_return error;
    if (!tls_) {
      objection_ = "it speaks TLS, and this coordinator was started without --credentials";
      co_return std::make_error_code(std::errc::protocol_not_supported);
    }
  }
  if (!tls_) co_return error;

  encrypted_ = std::make_unique<Encrypted>(socket_, *tls_);
  encrypted_->set_verify_callback([this](bool verified, asio::ssl::verify_context& chain) {
    objection_ = tls_->objection(*chain.native_handle());
    return verified && !objection_;
  });
  co_await encrypted_->async_handshake(side_ == Side::peer ? Encrypted::client : Encrypted::server,
                                       into_error);
  co_return error;
}

asio::awaitable<std::size_t> Transport::read_some(std::span<std::byte> bytes,
                                                  std::error_code& error) {
  const auto buffer = asio::buffer(bytes.data(), bytes.size());
  auto into_error = asio::redirect_error(asio::use_awaitable, error);
  if (encrypted_) co_return co_await encrypted_->async_read_some(buffer, into_error);
  co_return co_await socket_.async_read_some(buffer, into_error);
}

asio::awaitable<std::size_t> Transport::write(const std::array<asio::const_buffer, 2>& parts,
                                              std::error_code& error) {
  // Left to itself, Asio writes 64 KiB at a time.
  const auto all_at_once = [](const std::error_code& failed, std::size_t /*written*/) {
    return failed ? 0 : SIZE_MAX;
  };
  auto into_error = asio::redirect_error(asio::use_awaitable, error);
  if (!encrypted_) co_return co_await asio::async_write(socket_, parts, all_at_once, into_error);
  if (!SSL_is_init_finished(encrypted_->native_handle())) {  // Writing would take it up again.
    error = asio::error::not_connected;
    co_return 0;
  }
  co_return co_await asio::async_write(*encrypted_, parts, all_at_once, into_error);
}

std::optional<Identity> Transport::other_side() const {
  return identity_of(*SSL_get0_peer_certificate(encrypted_->native_handle()));
}

std::optional<std::string> Transport::refusal(const std::error_code& error) const {
  if (objection_ || error.category() != asio::error::get_ssl_category()) return objection_;
  return tls_->refusal(error.value());
}

bool Transport::means_closed(const std::error_code& error) {
  return error == asio::error::eof || error == asio::error::connection_reset ||
         error == asio::ssl::error::stream_truncated;
}

}  // namespace farsync
