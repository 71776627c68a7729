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

TEST_CASE("a change that rides on round r holds from round r + P, counted from the round before") {
  const SyncSettings before{.every = 10, .fragments = 3}, after{.every = 4, .fragments = 3};
  Schedule schedule = Schedule::starting({.tuning = {before}});
  schedule.change(Round{2}, {after});
  const std::int64_t due[] = {4, 7, 10, 14, 16, 17, 18, 20};
  for (Round round{1}; round.number <= std::ssize(due); ++round) {
    const Call call = schedule.call(round);
    CHECK(call.step.number == due[round.number - 1]);
    CHECK(call.fragment == (round.number - 1) % 3);
    CHECK(call.sync == (round <= Round{4} ? before : after));
  }
  CHECK_FALSE(schedule.can_change(Round{3}));
  CHECK(schedule.can_change(Round{4}));
}

TEST_CASE("buffers travel as fp32 whatever the codec") {
  const Call call = call_for(Round{1}, {.codec = Codec::int4});
  CHECK(call.codec_for(Kind::buffer) == Codec::fp32);
  CHECK(call.codec_for(Kind::averaged) == Codec::int4);
}

}  // namespace
}  // namespace farsync
