// What the simulator makes of failures, long outages and elastic mode.
#include "sims/failures.h"
#include "sims/simulate.h"
#include "sims/tuner.h"
#include "tests/sims/scenario.h"
#include "tests/support/scratch.h"

namespace farsync::sims {
namespace {

using test::about;
using test::scenario;

// Rounds take no time to speak of.
const std::string kLight = "model.parameters=1000 ";

// A region fails once in a day, and a day has 1000 steps.
const std::string kFailing = kLight +
                             "model.step_time=86.4s sync.every=1 checkpoint.every=4 region.nodes=4 "
                             "failures.rate=0.25 failures.restart=864s ";

double lost_steps_for_each(const Result& result, double goodput, int regions) {
  const double steps = result.training / Seconds{86.4};
  return (1 - goodput) * steps * regions / static_cast<double>(result.goodput->failures);
}

TEST_CASE("a failure costs one region its restarts, and a whole job its checkpoint too") {
  // Half a step is lost, ten go on the restart, and one on warming up and finding its place.
  const Result at_once = simulate(scenario(kFailing + "failures.set_aside=0"), {.steps = 30'000});
  const Goodput& goodput = *at_once.goodput;
  CHECK(goodput.failures == about(60, 0.3));
  CHECK(at_once.regions[0].restarts + at_once.regions[1].restarts == goodput.failures);
  CHECK(lost_steps_for_each(at_once, goodput.farsync, 2) == about(11.5, 0.1));
  CHECK(lost_steps_for_each(at_once, goodput.restarting_whole, 1) == about(10 + 4 / 2.0, 0.1));

  // Then it restarts twice. For the 30 steps between, both regions go at three quarters of the
  // pace.
  const Result later = simulate(scenario(kFailing + "failures.set_aside=3456s"), {.steps = 30'000});
  CHECK(later.regions[0].restarts + later.regions[1].restarts ==
        about(2.0 * later.goodput->failures, 0.1));
  CHECK(lost_steps_for_each(later, later.goodput->farsync, 2) == about(23 + 2 * 30 / 4.0, 0.15));
}

TEST_CASE("a region that restarts downloads the anchor, and the others do not wait for that") {
  const std::string keys =
      "sync.codec=int4 sync.overlap=5 failures.rate=10 failures.restart=1s "
      "coordinator.bandwidth=3Gbit/s wan.window=1TB";
  const Result result = simulate(scenario(keys), {.steps = 30'000});
  const RegionResult& eu = result.regions[1];
  REQUIRE(eu.restarts > 1);
  CHECK(eu.bytes_down - eu.bytes_up == about(eu.restarts * 1e9, 0.3));
  CHECK(result.utilization > 0.998);
}

TEST_CASE("with a quorum of all, a restart holds every region") {
  const std::string keys = kFailing + "failures.set_aside=0 sync.quorum=2";
  const Result result = simulate(scenario(keys), {.steps = 30'000});
  CHECK(lost_steps_for_each(result, result.goodput->farsync, 1) == about(10.5, 0.1));
  CHECK(result.waits.front().cause == Cause::failures);
}

TEST_CASE("regions that fail faster than they restart give up") {
  CHECK_ERROR(simulate(scenario(kLight + "failures.rate=1000")), "no quorum for 1");
  const Result result = simulate(scenario(kLight + "failures.rate=1 region.eu.nodes=500"));
  CHECK(!result.regions[0].gave_up);
  CHECK(result.regions[1].gave_up);
}

TEST_CASE("an outage beyond the timeout drops a region, which restarts and joins again") {
  const std::string outage =
      kLight +
      "event.0.region=eu event.0.kind=outage event.0.at=100s event.0.duration=300s "
      "failures.restart=50s region.nodes=2 ";
  const Result result = simulate(scenario(outage), {.steps = 1000});
  CHECK(result.training.count() == about(1000 + 60));
  CHECK(result.useful == about((1000 + 1000 - 240 - 50) / (2 * 1060.0), 0.02));
  CHECK(result.bottleneck()->cause == Cause::failures);
  CHECK(result.regions[1].restarts == 1);  // No node is to blame, so none is set aside.

  const std::string both = outage + "sync.quorum=2 ";
  CHECK(simulate(scenario(both), {.steps = 1000}).training.count() == about(1000 + 300 + 50, 0.02));
  CHECK_ERROR(simulate(scenario(both + "coordinator.wait=100s")), "waiting for region eu to join");
}

TEST_CASE("in elastic mode nobody waits for a slow region, and a quorum sets the pace") {
  const std::string keys = kLight + "sync.mode=elastic region.eu.step_time=2s ";
  for (const int quorum : {1, 2}) {
    const Result result = simulate(scenario(keys + fmt::format("sync.quorum={}", quorum)));
    CHECK(result.utilization == about(1));
    CHECK(result.useful == about(1));
    CHECK(result.training.count() == about(quorum * 10'000 / *result.pace));
    CHECK(*result.pace > 0.7);
  }
}

TEST_CASE("the tuner gives an elastic run an interval that its links can keep") {
  const RunFile run = scenario("sync.mode=elastic wan.bandwidth=50Mbit/s region.eu.step_time=2s");
  const Advice advice = tune(run, {.max_every = 200});
  REQUIRE(advice.met);

  // A whole delta takes 17 s to send.
  CHECK(advice.best.run.sync.every >= 16);
  CHECK(advice.best.run.sync.overlap == 0);
  CHECK(advice.best.result.useful >= 0.95);
}

TEST_CASE("no mix of failures, outages and modes gets a run stuck, or depends on its log") {
  Random random(1);
  const test::Scratch scratch;
  for (int seed = 0; seed < 60; ++seed) {
    const std::string keys = fmt::format(
        "seed={} sync.mode={} sync.quorum={} sync.fragments={} sync.overlap={} sync.codec=int4 "
        "wan.rtt=100ms region.eu.step_time={}s region.nodes={} failures.rate={} "
        "failures.attempts=1000 failures.restart={}s failures.set_aside={}s sync.timeout=20s "
        "event.0.region=eu event.0.kind=outage event.0.at={}s event.0.duration={}s "
        "event.0.repeat=200s",
        seed, name_of(kModes[random.below(2)]), 1 + random.below(2), 1 + random.below(5),
        random.below(10), 1 + random.below(2), 1 + random.below(3), 100 * random.below(3),
        random.below(30), random.below(100), random.below(100), 1 + random.below(60));
    CAPTURE(keys);
    const Result result = simulate(scenario(keys), {.steps = 500});
    CHECK(result.useful > 0.05);
    CHECK(result.utilization > 0.05);
    if (seed % 10 != 0) continue;
    CHECK(simulate(scenario(keys), {.steps = 500, .directory = scratch.path()}).seconds ==
          result.seconds);
  }
}

TEST_CASE("what cannot be simulated with failures or in elastic mode is refused") {
  CHECK_ERROR(simulate(scenario("failures.rate=1"), {.exchange = Exchange::ring}), "every region");
  CHECK_ERROR(simulate(scenario("failures.rate=1000 region.nodes=1000")), "lower `failures.rate`");
  CHECK_ERROR(simulate(scenario("sync.mode=elastic sync.quorum=2 region.us.step_time=0.001ms")),
              "simulate fewer steps");
}

}  // namespace
}  // namespace farsync::sims
