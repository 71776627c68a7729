#include "cli/demo/text.h"

#include <cerrno>
#include <fstream>
#include <string_view>
#include <system_error>

#include "core/error.h"

namespace farsync::demo {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

[[noreturn]] void refuse_text(const std::filesystem::path& path, std::string_view reason) {
  refuse("cannot train on `{}`: {}", path.string(), reason);
}

std::string read_bytes(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status kind = status(path, error);
  if (error) refuse_text(path, error.message());
  if (is_directory(kind)) refuse_text(path, "it is a directory; give --text a file");
  if (!is_regular_file(kind)) {
    refuse_text(path, "every rank reads the text, so save it to a regular file first");
  }

  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size < 0) refuse_text(path, std::generic_category().message(errno));
  if (size > std::streamoff{kMaxTextBytes}) {
    refuse_text(path, fmt::format("it has {} bytes, and the limit is {} MB; give --text a part",
                                  size, kMaxTextBytes / 1'000'000));
  }
  std::string bytes(size, '\0');
  if (!file.seekg(0).read(bytes.data(), size)) refuse_text(path, "it cannot be read to its end");
  return bytes;
}

}  // namespace

std::string read_text(const std::filesystem::path& path) {
  std::string text = read_bytes(path);
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
       i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  if (kept < kMinTextBytes) {
    refuse_text(path, fmt::format("it has {} bytes of text, and the demo needs at least {}", kept,
                                  kMinTextBytes));
  }
  return text;
}

}  // namespace farsync::demo
