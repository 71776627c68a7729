// Assertions that many tests share.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

namespace farsync::test {

// The message of what `action` throws, or "(no error)".
std::string error_of(const auto& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "(no error)";
}

inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE_MESSAGE(file.is_open(), "cannot read ", path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

// The content of a file that pins a format. A new one is written from `current` if
// FARSYNC_WRITE_GOLDEN is set; one that exists is never rewritten.
inline std::string golden(std::string_view name, std::string_view current) {
  const std::filesystem::path path = std::filesystem::path(FARSYNC_GOLDEN_DIR) / name;
  if (std::getenv("FARSYNC_WRITE_GOLDEN") != nullptr && !exists(path)) {
    std::ofstream(path, std::ios::binary) << current;
  }
  return read_file(path);
}

}  // namespace farsync::test

#define CHECK_CONTAINS(text, part)                                                     \
  do {                                                                                 \
    const std::string whole_text{std::string_view(text)};                              \
    const std::string wanted_part{std::string_view(part)};                             \
    CHECK_MESSAGE(whole_text.find(wanted_part) != std::string::npos, "\"", whole_text, \
                  "\" lacks \"", wanted_part, "\"");                                   \
  } while (false)

// Checks that `statement` throws, with `part` in the message.
#define CHECK_ERROR(statement, part) \
  CHECK_CONTAINS(::farsync::test::error_of([&] { statement; }), part)
