// One stream's TLS session. It does no I/O, so that a socket call can carry many records: with one
// call for each, as Asio's own TLS stream makes, the calls cost more than the encryption.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "core/payload.h"
#include "wan/tls.h"

namespace farsync {

class Cipher {
 public:
  Cipher(const Tls& tls, Side side);
  Cipher(const Cipher&) = delete;

  // What came from the other side. Only once the last has been used up.
  void give(Payload bytes) { incoming_ = std::move(bytes); }

  // What is to go to the other side.
  std::string take() { return std::exchange(outgoing_, {}); }

  // These two go as far as what has been given allows.
  std::error_code shake_hands();
  std::size_t decrypt(std::span<std::byte> into, std::error_code& error);

  std::error_code encrypt(std::span<const std::byte> bytes);

  bool is_open() const { return SSL_is_init_finished(session_.get()) != 0; }

  // Only once it is open.
  std::optional<Identity> other_side() const;

  // If an error means that the two sides' credentials do not go together, why.
  std::optional<std::string> refusal(const std::error_code& error) const;

 private:
  static const BIO_METHOD* buffers();
  static int judge(int verified, X509_STORE_CTX* chain);
  std::error_code error_of(int result) const;

  const Tls& tls_;
  Owned<SSL, SSL_free> session_;
  Payload incoming_;
  std::string outgoing_;
  std::optional<std::string> objection_;
};

}  // namespace farsync
