#include "core/whole_file.h"

#include <cstdio>
#include <fstream>
#include <sstream>

#include "core/descriptor.h"
#include "core/error.h"

namespace farsync {

std::string read_whole_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read {}: {}", path.string(), errno_text());
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

void write_whole_file(const std::filesystem::path& path, std::string_view text) {
  const std::string draft = fmt::format("{}.{}.partial", path.string(), ::getpid());
  std::ofstream file(draft, std::ios::binary);
  if (!file) refuse("cannot write {}: {}", path.string(), errno_text());
  file << text;
  file.close();
  if (!file || std::rename(draft.c_str(), path.c_str()) != 0) {
    const std::string cause = errno_text();
    std::remove(draft.c_str());
    fail("cannot write {}: {}", path.string(), cause);
  }
}

}  // namespace farsync
