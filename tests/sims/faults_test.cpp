#include "sims/faults/trial.h"
#include "tests/support/checks.h"

namespace farsync::sims::faults {
namespace {

TEST_CASE("500 seeds break no promise, and reach every fault and every way of recovering") {
  const Campaign campaign = run_trials(0, 500, 1);
  for (const auto& violation : campaign.violations) {
    FAIL_CHECK(fmt::format("seed {}: {}", violation.first, violation.second));
  }
  for (const Counts& counts : {campaign.faults, campaign.recoveries}) {
    for (const auto& each : counts) CHECK_MESSAGE(each.second > 0, std::string(each.first));
  }
}

TEST_CASE("a seed replays to the same transcript") {
  const auto transcript_of = [](std::uint64_t seed) {
    std::string text;
    run_trial(seed, [&](std::string_view line) { text += line; });
    return text;
  };
  CHECK(transcript_of(1) == transcript_of(1));
  CHECK(transcript_of(1) != transcript_of(2));
  CHECK_CONTAINS(transcript_of(1), "FAULT");
}

}  // namespace
}  // namespace farsync::sims::faults
