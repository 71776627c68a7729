#include "core/schedule.h"

#include "tests/support/checks.h"

namespace farsync {
namespace {

TEST_CASE("rounds take turns over the fragments, spread over the interval") {
  const SyncSettings sync{.every = 10, .fragments = 3, .overlap = 2};
  const struct {
    std::int64_t round;
    int fragment;
    std::int64_t step;
  } cases[] = {{1, 0, 4}, {2, 1, 7}, {3, 2, 10}, {4, 0, 14}, {3'000'000'001, 0, 10'000'000'004}};
  for (const auto& expected : cases) {
    const Call call = call_for(Round{expected.round}, sync);
    CHECK(call.fragment == expected.fragment);
    CHECK(call.step.number == expected.step);
    CHECK(call.adoption_step().number == expected.step + 2);
  }
}

TEST_CASE("buffers travel as fp32 whatever the codec") {
  const Call call = call_for(Round{1}, {.codec = Codec::int4});
  CHECK(call.codec_for(Kind::buffer) == Codec::fp32);
  CHECK(call.codec_for(Kind::averaged) == Codec::int4);
}

}  // namespace
}  // namespace farsync
