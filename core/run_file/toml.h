// TOML as a plain tree that remembers lines, order and spelling, with syntax errors that give the
// fix. Only this file's source sees the TOML library.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace farsync::run_file {

inline constexpr std::size_t kMaxFileBytes = 1 << 20;

struct Node {
  enum class Shape : std::uint8_t { scalar, table, array };

  Shape shape = Shape::scalar;
  std::string key;  // Empty for an array's element.
  std::size_t line = 0;
  std::string text;  // A string's content. Any other scalar as typed, so that 1.10 is not 1.1.
  std::optional<std::int64_t> integer;
  std::vector<Node> children;  // In the order of the file.
};

// Refuses bad syntax as "SOURCE:LINE: key: reason".
Node parse_toml(std::string_view text, std::string_view source);

// UTF-8 text as a TOML string, and back. Text that is not one TOML string comes back as it is.
std::string toml_string(std::string_view text);
std::string without_toml_quotes(std::string_view text);

}  // namespace farsync::run_file
