#include "wan/identity.h"

#include "core/error.h"
#include "core/words.h"

namespace farsync {
namespace {

using Who = Identity::Kind;

constexpr std::string_view kScheme = "farsync://";

Identity needed_for(const Hello& hello) {
  if (hello.role == Role::operator_) return {Who::operator_};
  if (hello.role == Role::reader) return {Who::reader};
  return {Who::region, hello.region};
}

std::string deed_of(const Hello& hello) {
  if (hello.role == Role::operator_) return "`stop`, `drain` and `set` take the operator's";
  if (hello.role == Role::reader) return "reading the run takes a reader's or the operator's";
  return fmt::format("it cannot act as region {}", in_quotes(hello.region));
}

}  // namespace

std::string Identity::path() const {
  constexpr const char* kNames[] = {"coordinator", "operator", "reader", "region/"};
  return kNames[static_cast<int>(kind)] + region;
}

std::string Identity::uri() const { return std::string(kScheme) + path(); }

std::optional<Identity> Identity::from_uri(std::string_view uri) {
  for (const Who kind : {Who::coordinator, Who::operator_, Who::reader}) {
    if (uri == Identity{kind}.uri()) return Identity{kind};
  }
  const std::string prefix = Identity{Who::region}.uri();
  if (!uri.starts_with(prefix) || uri == prefix) return std::nullopt;
  return Identity{Who::region, std::string(uri.substr(prefix.size()))};
}

std::string Identity::possessive() const {
  if (kind == Who::region) return fmt::format("that of region {}", in_quotes(region));
  return fmt::format("{} {}'s", kind == Who::reader ? "a" : "the", path());
}

void check_claim(const std::optional<Identity>& holder, const Hello& hello) {
  const Identity needed = needed_for(hello);
  if (!holder) {
    fail(
        "the certificate names no one role: its alternative names need the URI {}, and no other "
        "of that scheme",
        in_quotes(needed.uri()));
  }
  if (*holder == needed || (holder->kind == Who::operator_ && needed.kind == Who::reader)) return;
  fail("the certificate is {}, and {}", holder->possessive(), deed_of(hello));
}

}  // namespace farsync
