#include "wan/transport.h"

#include <algorithm>
#include <asio/write.hpp>

namespace farsync {
namespace {

// Of records in one socket call. A batch fits in a core's cache, and only a busy stream holds one.
constexpr std::size_t kLeastBatch = 2 << 10, kBatch = 256 << 10;

auto into(std::error_code& error) { return asio::redirect_error(asio::use_awaitable, error); }

// Left to itself, Asio writes 64 KiB at a time.
std::size_t all_at_once(const std::error_code& error, std::size_t /*written*/) {
  return error ? 0 : SIZE_MAX;
}

}  // namespace

asio::awaitable<std::error_code> Transport::open() {
  std::error_code error;
  if (side_ == Side::coordinator) {
    unsigned char first = 0;
    co_await socket_.async_receive(asio::buffer(&first, 1), Socket::message_peek, into(error));
    if (error || first != SSL3_RT_HANDSHAKE) co_return error;
    if (!tls_) co_return std::make_error_code(std::errc::protocol_not_supported);
  }
  if (!tls_) co_return error;

  cipher_.emplace(*tls_, side_);
  while (!error) {
    const std::error_code failure = cipher_->shake_hands();
    error = co_await send_records();  // After a failure, the alert that tells the other side.
    if (failure) co_return failure;
    if (error || cipher_->is_open()) break;
    error = co_await receive_records(0);
  }
  co_return error;
}

asio::awaitable<std::size_t> Transport::read_some(std::span<std::byte> bytes,
                                                  std::error_code& error) {
  if (!cipher_) {
    co_return co_await socket_.async_read_some(asio::buffer(bytes.data(), bytes.size()),
                                               into(error));
  }
  std::size_t count = cipher_->decrypt(bytes, error);
  while (count == 0 && !error) {
    error = co_await receive_records(bytes.size());
    if (!error) count = cipher_->decrypt(bytes, error);
  }
  co_return count;
}

asio::awaitable<std::size_t> Transport::write(std::array<asio::const_buffer, 2> parts,
                                              std::error_code& error) {
  if (!cipher_) co_return co_await asio::async_write(socket_, parts, all_at_once, into(error));
  std::size_t written = 0;
  while (!error && asio::buffer_size(parts) > 0) {
    std::size_t room = kBatch;
    for (asio::const_buffer& part : parts) {
      const std::size_t count = std::min(room, part.size());
      if (!error) error = cipher_->encrypt({static_cast<const std::byte*>(part.data()), count});
      part += count;
      room -= count;
    }
    if (!error) error = co_await send_records();
    if (!error) written += kBatch - room;
  }
  co_return written;
}

asio::awaitable<std::error_code> Transport::receive_records(std::size_t wanted) {
  const std::pair<Payload, std::span<std::byte>> batch =
      Payload::allocate(std::clamp(wanted, kLeastBatch, kBatch));
  std::error_code error;
  const std::size_t count = co_await socket_.async_read_some(
      asio::buffer(batch.second.data(), batch.second.size()), into(error));
  cipher_->give(batch.first.first(count));
  co_return error;
}

asio::awaitable<std::error_code> Transport::send_records() {
  const std::string records = cipher_->take();
  std::error_code error;
  co_await asio::async_write(socket_, asio::buffer(records), all_at_once, into(error));
  co_return error;
}

std::optional<std::string> Transport::refusal(const std::error_code& error) const {
  if (cipher_) return cipher_->refusal(error);
  if (error != std::errc::protocol_not_supported) return std::nullopt;
  return "it speaks TLS, and this coordinator was started without --credentials";
}

bool Transport::means_closed(const std::error_code& error) {
  return error == asio::error::eof || error == asio::error::connection_reset;
}

}  // namespace farsync
