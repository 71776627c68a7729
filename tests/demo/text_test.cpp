#include "cli/demo/text.h"

#include <unistd.h>

#include <numeric>

#include "core/error.h"
#include "tests/support/checks.h"

namespace farsync::demo {
namespace {

namespace fs = std::filesystem;

struct TextFile {
  explicit TextFile(std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }
  ~TextFile() { remove(path); }

  const fs::path path = fs::temp_directory_path() / fmt::format("farsync téxt {{{}}}", getpid());
};

void check_refused(const fs::path& path, std::string_view reason) {
  try {
    read_text(path);
    FAIL_CHECK(path.string(), " was accepted");
  } catch (const Error& error) {
    CHECK(error.cause() == Error::Cause::bad_input);
    CHECK_CONTAINS(error.what(), path.string());
    CHECK_CONTAINS(error.what(), reason);
  }
}

TEST_CASE("a text keeps every byte but a leading byte order mark and the CR of each CRLF") {
  std::string every_byte(256, '\0');
  std::iota(every_byte.begin(), every_byte.end(), '\0');
  const std::string body(kMinTextBytes, 'x'), mark = "\xEF\xBB\xBF";
  const struct {
    std::string saved, read;
  } cases[] = {
      {body, body},
      {mark + body, body},
      {body + mark, body + mark},
      {mark + "\r\na\r\n\r\n" + body + "\r\n", "\na\n\n" + body + "\n"},
      {"a\rb\n\r" + body + "\r", "a\rb\n\r" + body + "\r"},
      {every_byte + body, every_byte + body},
  };
  for (const auto& row : cases) CHECK(read_text(TextFile(row.saved).path) == row.read);
}

TEST_CASE("a short text is refused, however it was saved") {
  check_refused(TextFile("").path, "it has 0 bytes of text, and the demo needs at least 1000");
  check_refused(TextFile(std::string(999, 'x')).path, "it has 999 bytes");
  check_refused(TextFile("\xEF\xBB\xBF" + std::string(998, 'x') + "\r\n").path, "it has 999 bytes");
}

TEST_CASE("a text past the limit is refused") {
  const TextFile file("");
  resize_file(file.path, kMaxTextBytes + 1);
  check_refused(file.path, "it has 100000001 bytes, and the limit is 100 MB");
}

TEST_CASE("what is not a file is refused") {
  check_refused(fs::temp_directory_path() / "farsync-absent" / "text", "No such file");
  check_refused(fs::temp_directory_path(), "it is a directory");
  check_refused("/dev/null", "save it to a regular file");
}

TEST_CASE("a file that may not be read is refused" * doctest::skip(geteuid() == 0)) {
  const TextFile file(std::string(kMinTextBytes, 'x'));
  permissions(file.path, fs::perms::none);
  check_refused(file.path, "Permission denied");
}

}  // namespace
}  // namespace farsync::demo
