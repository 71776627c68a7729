#include "wan/cipher.h"

#include <openssl/err.h>

#include <algorithm>
#include <asio/error.hpp>
#include <asio/ssl/error.hpp>

#include "core/error.h"

namespace farsync {

Cipher::Cipher(const Tls& tls, Side side) : tls_(tls), session_(SSL_new(tls.context())) {
  BIO* const both_ways = session_ ? BIO_new(buffers()) : nullptr;
  if (both_ways == nullptr) fail("cannot set up TLS: {}", openssl_error());
  BIO_set_data(both_ways, this);
  SSL_set_bio(session_.get(), both_ways, both_ways);
  SSL_set_app_data(session_.get(), this);
  SSL_set_verify(session_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, judge);
  (side == Side::peer ? SSL_set_connect_state : SSL_set_accept_state)(session_.get());
}

// OpenSSL's own memory buffers never shrink, and most streams are idle most of the time.
const BIO_METHOD* Cipher::buffers() {
  const auto read = [](BIO* bio, char* into, int most) {
    Cipher& self = *static_cast<Cipher*>(BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    if (self.incoming_.empty()) {
      self.incoming_ = {};
      BIO_set_retry_read(bio);
      return -1;
    }
    const std::size_t count = std::min<std::size_t>(most, self.incoming_.size());
    std::copy_n(self.incoming_.bytes().data(), count, reinterpret_cast<std::byte*>(into));
    self.incoming_ = self.incoming_.after(count);
    return static_cast<int>(count);
  };
  const auto write = [](BIO* bio, const char* bytes, int count) {
    static_cast<Cipher*>(BIO_get_data(bio))->outgoing_.append(bytes, count);
    return count;
  };
  const auto control = [](BIO*, int order, long, void*) {
    return order == BIO_CTRL_FLUSH ? 1L : 0L;
  };

  static const BIO_METHOD* const method = [&] {
    BIO_METHOD* const made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "farsync");
    BIO_meth_set_read(made, read);
    BIO_meth_set_write(made, write);
    BIO_meth_set_ctrl(made, control);
    return made;
  }();
  return method;
}

int Cipher::judge(int verified, X509_STORE_CTX* chain) {
  const auto* session =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx()));
  Cipher& self = *static_cast<Cipher*>(SSL_get_app_data(session));
  self.objection_ = self.tls_.objection(*chain);
  return verified != 0 && !self.objection_ ? 1 : 0;
}

std::error_code Cipher::shake_hands() {
  ERR_clear_error();
  return error_of(SSL_do_handshake(session_.get()));
}

std::size_t Cipher::decrypt(std::span<std::byte> into, std::error_code& error) {
  ERR_clear_error();
  std::size_t done = 0;
  int result = 1;
  for (std::size_t count = 0; result > 0 && done < into.size(); done += count) {
    result = SSL_read_ex(session_.get(), &into[done], into.size() - done, &count);
    if (result <= 0) count = 0;
  }
  error = error_of(result);
  return done;
}

std::error_code Cipher::encrypt(std::span<const std::byte> bytes) {
  if (!is_open()) return asio::error::not_connected;
  if (bytes.empty()) return {};
  constexpr std::size_t kOverheadShare = 256, kLeastOverhead = 64;
  outgoing_.reserve(outgoing_.size() + bytes.size() + bytes.size() / kOverheadShare +
                    kLeastOverhead);
  ERR_clear_error();
  std::size_t all = 0;
  return error_of(SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &all));
}

std::error_code Cipher::error_of(int result) const {
  const int kind = SSL_get_error(session_.get(), result);
  if (kind == SSL_ERROR_NONE || kind == SSL_ERROR_WANT_READ) return {};
  if (kind == SSL_ERROR_ZERO_RETURN) return asio::error::eof;
  if (kind != SSL_ERROR_SSL) return asio::error::not_connected;  // It had failed before.
  return {static_cast<int>(ERR_get_error()), asio::error::get_ssl_category()};
}

std::optional<Identity> Cipher::other_side() const {
  return identity_of(*SSL_get0_peer_certificate(session_.get()));
}

std::optional<std::string> Cipher::refusal(const std::error_code& error) const {
  if (objection_ || error.category() != asio::error::get_ssl_category()) return objection_;
  return tls_.refusal(error.value());
}

}  // namespace farsync
