// What follows from the choice of a codec, and what `check` says about it.
#include "core/codec_settings.h"

#include "core/run_file.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

RunFile run_with(const std::string& sync) {
  return parse_run_file("sync = {" + sync + "}\n[[region]]\nname = 'us'", "f");
}

TEST_CASE("each direction has its codec's feedback, unless one is given") {
  const struct {
    const char* sync;
    Codec down;
    double offers, updates;
  } cases[] = {
      {"codec = 'entropy'", Codec::entropy, 0, 0},
      {"codec = 'topk'", Codec::topk, default_feedback(Codec::topk), default_feedback(Codec::topk)},
      {"codec = 'topk', codec_down = 'entropy'", Codec::entropy, default_feedback(Codec::topk), 0},
      {"codec_down = 'TopK'", Codec::topk, 0, default_feedback(Codec::topk)},
      {"codec = 'topk', codec_down = 'int8', feedback = 0.25", Codec::int8, 0.25, 0.25},
  };
  for (const auto& each : cases) {
    INFO(each.sync);
    const SyncSettings sync = run_with(each.sync).sync;
    CHECK(sync.update_codec() == each.down);
    CHECK(sync.offer_feedback() == each.offers);
    CHECK(sync.update_feedback() == each.updates);
  }
}

TEST_CASE("what follows the codec is shown, and still follows it in a resolved run file") {
  const RunFile run = run_with("codec = 'int8'");
  CHECK_CONTAINS(to_json(run), R"("codec_down": "int8")");
  const std::string change[] = {"sync.codec=topk"};
  const SyncSettings changed = parse_run_file(to_toml(run), "f", change).sync;
  CHECK(changed.update_codec() == Codec::topk);
  CHECK(changed.offer_feedback() > 0);
}

TEST_CASE("settings that were not shown to be safe, or that do nothing, get one warning") {
  const std::pair<const char*, const char*> cases[] = {
      {"codec = 'entropy', bits = 0.5", "sync.bits is 0.5"},
      {"codec_down = 'entropy', bits = 0.25", "sync.bits is 0.25"},
      {"codec = 'entropy', feedback = 1", "diverge"},
      {"codec = 'topk', density = 0.125", "sync.density is 0.125"},
      {"codec = 'topk', feedback = 0", "is lost"},
      {"bits = 3", "no effect"},
      {"codec = 'entropy', density = 0.5", "no effect"},
  };
  for (const auto& each : cases) {
    const std::vector<std::string> warnings = warnings_about(run_with(each.first).sync);
    REQUIRE(warnings.size() == 1);
    CHECK_CONTAINS(warnings[0], each.second);
  }
  for (const Codec codec : kCodecs) CHECK(warnings_about({.codec = codec}).empty());
}

}  // namespace
}  // namespace farsync::test
