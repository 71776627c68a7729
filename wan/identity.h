// Who a certificate says that its holder is, and what that lets it do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/messages.h"

namespace farsync {

struct Identity {
  enum class Kind : std::uint8_t { coordinator, operator_, reader, region };

  Kind kind = Kind::reader;
  std::string region;

  // "operator", or "region/eu". A certificate holds it as the URI "farsync://region/eu".
  std::string path() const;
  std::string uri() const;
  static std::optional<Identity> from_uri(std::string_view uri);

  // "the operator's", or "that of region eu".
  std::string possessive() const;

  bool operator==(const Identity&) const = default;
};

// Fails, saying whose certificate it would take, unless `holder` may be what `hello` claims.
void check_claim(const std::optional<Identity>& holder, const Hello& hello);

}  // namespace farsync
