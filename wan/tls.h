// One holder's credentials, loaded for mutual TLS 1.3, and what to tell people when that fails.
#pragma once

#include <openssl/ssl.h>

#include <filesystem>
#include <optional>
#include <string>

#include "wan/certificate.h"

namespace farsync {

enum class Side : std::uint8_t { coordinator, peer };

class Tls {
 public:
  // Refuses files that are missing, open to others, or not of a piece. A peer's certificate is left
  // for the coordinator to judge, so that both hear what is wrong with it.
  Tls(const std::filesystem::path& directory, Side side);

  SSL_CTX* context() const { return context_.get(); }

  // Judges one link of the other side's chain, after OpenSSL has. Returns what is wrong with it.
  std::optional<std::string> objection(X509_STORE_CTX& chain) const;

  // If this error of OpenSSL's means that the two sides' credentials do not go together, why.
  std::optional<std::string> refusal(unsigned long error) const;

 private:
  const std::filesystem::path directory_;
  const Side side_;
  Certificate certificate_;
  Owned<SSL_CTX, SSL_CTX_free> context_;
};

}  // namespace farsync
