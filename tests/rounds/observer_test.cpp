#include "rounds/observer.h"

#include "tests/rounds/run.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

template <class Kind>
std::vector<Kind> only(const std::vector<events::Entry>& entries) {
  std::vector<Kind> found;
  for (const events::Entry& entry : entries) {
    if (const auto* each = std::get_if<Kind>(&entry.what)) found.push_back(*each);
  }
  return found;
}

TEST_CASE("every round is logged with its stages in order, however its messages are interleaved") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Run run({.every = 6, .fragments = 2, .overlap = 2, .codec = Codec::fp32}, {{{12}, 2}, {{12}}},
            {.seed = seed});
    run.finish();
    const auto rounds = only<events::Exchange>(run.logged);
    REQUIRE(rounds.size() == run.auditor.rounds.size());
    CHECK(rounds[0].values + rounds[1].values == run.status().parameters);
    for (const events::Exchange& round : rounds) {
      CHECK(round.bytes > 0);
      REQUIRE(round.uploads.size() == 2);
      for (const events::Upload& upload : round.uploads) {
        CHECK(upload.bytes > 0);
        CHECK(upload.began < upload.ended);
        CHECK(upload.ended <= round.closed);
      }
      CHECK(round.closed < round.stored);
      CHECK(round.stored < round.sending);
      CHECK(round.sending <= round.merged);
    }
    CHECK(only<events::Ended>(run.logged).at(0).state == "finished");
  }
}

TEST_CASE("a rank's instants are moved to the run's clock") {
  Run run({.every = 2, .fragments = 1, .overlap = 0}, {{{6}}});
  run.until([&] { return !only<events::Exchange>(run.logged).empty(); });
  const Report report{.step = Step{2}, .rounds = {{Round{1}, 500s, 501s, 502s, 501s, 502s, 503s}}};
  for (int twice = 0; twice < 2; ++twice) {
    run.coordinator().handle(c::Received{{PeerId{1}, Role::rank, "r0"}, report});
  }

  const Seconds offered = only<events::Exchange>(run.logged)[0].uploads.at(0).began;
  const auto adoptions = only<events::Adoption>(run.logged);
  REQUIRE(adoptions.size() == 1);
  CHECK(adoptions[0].offering.count() == doctest::Approx(offered.count()).epsilon(0.1).scale(0.01));
  CHECK((adoptions[0].adopted - adoptions[0].offering).count() == doctest::Approx(3));
}

TEST_CASE("a restarted coordinator's clock and byte counts carry on") {
  const RunFile run{.regions = {{"eu"}}};
  std::vector<events::Entry> logged;
  c::Machine machine(run);
  c::Observer observer(run, {[&](const auto& entry) { logged.push_back(entry); }});
  observer.carry_on({70s, events::Progress{"eu", Step{5}, 9s, 1s, 300, 400}});
  observer.handle(machine, Time{1000s}, c::Tick{});
  observer.handle(machine, Time{1002s}, c::Fault{"enough"});
  CHECK(logged.front().time == 70s);
  CHECK(logged.back().time == 72s);
  CHECK(only<events::Progress>(logged).at(0).bytes_down == 400);
}

TEST_CASE("two weeks of anything are a few thousand entries, at most five minutes apart") {
  c::Thinning thinning;
  int passed = 0;
  Seconds last{}, longest_gap{};
  for (Seconds now{}; now < 14 * 24h; now += 500ms) {
    if (!thinning.passes(now)) continue;
    ++passed;
    longest_gap = std::max(longest_gap, now - std::exchange(last, now));
  }
  CHECK(passed < 7500);
  CHECK(longest_gap <= 301s);
}

}  // namespace
}  // namespace farsync::test
