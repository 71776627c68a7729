#include "cli/demo/result.h"

#include <unistd.h>

#include "tests/support/checks.h"

namespace farsync::demo {
namespace {

using namespace std::string_view_literals;

TEST_CASE("a sample keeps its text, and loses what a terminal would obey or garble") {
  const struct {
    std::string_view bytes, shown;
  } cases[] = {
      {"a \"b\" \\ {c}\n\td", "a \"b\" \\ {c}\n\td"},
      {"\u00A0£ naïve Āх 日本 🙂", "\u00A0£ naïve Āх 日本 🙂"},
      {"\x1B[2J\r\b\a\x7F\0"sv, "�[2J�����"},
      {"\xC2\x9Bm \xC2\x80 \x9Bm", "�m � �m"},
      {"\xC2\x01\x9B", "���"},
      {"\xFFx \xE6\x97", "�x �"},
  };
  for (const auto& row : cases) CHECK(printable(row.bytes) == std::string(row.shown));
}

TEST_CASE("the result is written as JSON, or the error says why not") {
  const Result result{1.75, "\"é\"\n"};
  const auto path =
      std::filesystem::temp_directory_path() / ("farsync-result-" + std::to_string(getpid()));
  write_result(result, path);
  CHECK(test::read_file(path) == R"({"loss":1.75,"sample":"\"é\"\n"})" + std::string("\n"));
  remove(path);
  CHECK_ERROR(write_result(result, path / "result.json"), "result.json`: No such file");
}

}  // namespace
}  // namespace farsync::demo
