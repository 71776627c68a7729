// Files that are read or written in one piece.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace farsync {

std::string read_whole_file(const std::filesystem::path& path);

// The file appears whole or not at all, even if the process is killed. It is not synced.
void write_whole_file(const std::filesystem::path& path, std::string_view text);

}  // namespace farsync
