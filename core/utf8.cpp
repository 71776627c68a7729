#include "core/utf8.h"

#include <nlohmann/json.hpp>

namespace farsync {

bool is_utf8(std::string_view text) {
  try {
    nlohmann::json(text).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace farsync
