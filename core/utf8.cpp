#include "core/utf8.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace farsync {

bool is_utf8(std::string_view text) {
  if (std::ranges::none_of(text, [](char c) { return c & 0x80; })) return true;
  try {
    nlohmann::json(text).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace farsync
