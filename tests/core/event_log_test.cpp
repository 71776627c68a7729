#include "core/event_log.h"

#include <cmath>

#include "core/whole_file.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace farsync::test {
namespace {

using namespace events;
using namespace std::chrono_literals;

std::string text_of(const std::vector<Entry>& entries) {
  std::string text;
  for (const Entry& entry : entries) text += to_line(entry);
  return text;
}

const std::string kNote = to_line({1s, Announcement{"hello"}});

TEST_CASE("the event log keeps its format") {
  const std::string text = text_of({
      {0s, Started{"a \"run\"", true, {"us", "eu"}}},
      {250ms, events::Model{1000}},
      {2s, Exchange{Round{1},
                    0,
                    Step{10},
                    "int4",
                    "entropy at 1 bit",
                    512,
                    {{"eu", 1100ms, 1500ms, 200}},
                    1600ms,
                    1700ms,
                    1800ms,
                    2s,
                    210}},
      {3s, Adoption{"eu", Round{1}, 1050ms, 1060ms, 2100ms, 1300ms, 2100ms, 2110ms}},
      {3s,
       Progress{
           "eu", Step{20}, 2500ms, 820ms, 200, 210, 100ms, {{"loss", 1.5}, {"a\nb", NAN}}, 12}},
      {3s, Progress{"us"}},
      {3500000400ns, Announcement{"careful", true}},
      {4s, Ended{"failed", "why"}},
      {5s, Drift{Round{1}, 0, {{"eu", 0.25}, {"us", 0.5}}, {{"eu", 0.625}, {"us", 0.625}}}},
  });
  const std::string pinned = golden("events-v1.jsonl", text);
  CHECK(text == pinned);
  CHECK(text_of(parse(pinned, "golden").entries) == pinned);
}

TEST_CASE("a reader of the event log takes what it can") {
  const struct {
    std::string line;
    std::size_t entries, damaged;
  } cases[] = {
      {R"({"time":1,"kind":"eclipse","total":true})", 2, 0},
      {R"({"time":1,"kind":"model","parameters":1,"colour":"red"})", 3, 0},
      {R"({"time":1,"kind":"model","parameters":"many"})", 2, 1},
      {R"({"time":1,"kind":"mod)", 2, 1},
      {"[]", 2, 1},
      {std::string(9, '\0'), 2, 1},
  };
  for (const auto& each : cases) {
    CAPTURE(each.line);
    const Log log = parse(fmt::format("{0}{1}\n{0}{{\"time\":2,\"ki", kNote, each.line), "log");
    CHECK(log.entries.size() == each.entries);
    CHECK(log.damaged_lines == each.damaged);
  }
  CHECK_ERROR(parse("{\"kind\":\"started\",\"version\":2}\n", "log"), "of version 2");
}

TEST_CASE("a writer drops a torn last line, and appends") {
  for (const std::string& before : {std::string(), kNote}) {
    for (const std::size_t torn : {0, 9, 4095, 4096, 10'000}) {
      const Scratch scratch;
      write_whole_file(scratch.path() / kFileName, before + std::string(torn, '{'));
      const Log log = read(scratch.path());
      CHECK(text_of(log.entries) == before);
      CHECK(log.damaged_lines == 0);
      Writer(scratch.path()).append(kNote);
      CHECK(read_file(scratch.path() / kFileName) == before + kNote);
    }
  }
}

}  // namespace
}  // namespace farsync::test
