// Reads the file that the demo trains on. The `demo` command calls this to refuse a wrong file
// before a run starts, and then every rank calls it again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace farsync::demo {

inline constexpr std::size_t kMinTextBytes = 1'000;
inline constexpr std::size_t kMaxTextBytes = 100'000'000;

// Any bytes are text. A UTF-8 byte order mark is dropped and CRLF becomes LF, so that a file
// trains the same wherever it was saved. Refuses anything but a readable file within the limits.
std::string read_text(const std::filesystem::path& path);

}  // namespace farsync::demo
