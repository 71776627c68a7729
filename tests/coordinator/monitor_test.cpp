#include "coordinator/monitor/monitor.h"

#include <httplib.h>

#include <cmath>

#include "coordinator/likeness.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/monitor/page_data.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

using namespace std::chrono_literals;
using doctest::Approx;

const RunFile kRun{.name = "run", .regions = {{"eu"}}};

Status status_of(RunState state, std::map<std::string, double> metrics = {}) {
  return {.state = state, .regions = {{.name = "eu", .report = {.metrics = std::move(metrics)}}}};
}

TEST_CASE("a series of any length is a few even points, which keep its mean and its spike") {
  Series series;
  for (int second = 0; second < 1 << 20; ++second) {
    series.add(Seconds(second), second == 777'777 ? 1000 : second % 2, 256);
  }
  series.add(14 * 24h, NAN, 256);
  REQUIRE(series.points().size() == 256);
  int spikes = 0;
  for (const Series::Point& point : series.points()) {
    CHECK(point.count == 4096);
    CHECK(point.least == 0);
    spikes += point.most == 1000 ? 1 : 0;
  }
  CHECK(spikes == 1);
  CHECK(series.points()[1].mean == Approx(0.5));
  CHECK(series.points()[1].time.count() == Approx(6143.5));
  CHECK(series.latest() == 1);
}

TEST_CASE("the page's data does not grow with the run, its faults or its metrics' names") {
  Chronicle chronicle;
  const Pulse pulse{kRun, status_of(RunState::running)};
  std::size_t early = 0;
  for (int i = 1; i <= 64'000; ++i) {
    const Seconds now = 20s * i;
    const std::map<std::string, double> metrics{{fmt::format("m{}", i), 1}, {"loss", std::sin(i)}};
    chronicle.add({now, events::Progress{"eu", Step{i}, now, now / 4, 9, 9, {}, metrics, i}});
    chronicle.add({now, events::Exchange{.round = Round{i}, .closed = now, .merged = now}});
    chronicle.add({now, events::Announcement{"news", /*warning=*/i == 100}});
    if (i == 2000) early = history_json(pulse, chronicle).size();
  }
  CHECK(history_json(pulse, chronicle).size() < 1.2 * early);

  const Chronicle::Region& region = chronicle.region("eu");
  CHECK(region.metrics.size() == MetricNames::kLimit + 1);
  CHECK(region.speed.latest() == Approx(0.05));
  CHECK(region.utilization.latest() == Approx(0.75));
  CHECK(chronicle.round_interval.count() == Approx(20));
  CHECK(chronicle.notes.front().fault);
  CHECK(chronicle.notes.back().time == chronicle.now);
}

TEST_CASE("a crash and a loss that is not finite are faults, and a resume is not") {
  Chronicle chronicle;
  const events::Progress diverged{.region = "eu", .metrics = {{"loss", NAN}}};
  const std::pair<events::Entry::What, int> story[] = {
      {events::Started{}, 0}, {events::Ended{"stopped"}, 0},
      {events::Started{}, 0}, {events::Started{}, 1},
      {diverged, 2},          {diverged, 2},
  };
  for (const auto& [what, faults] : story) {
    chronicle.add({1s, what});
    CHECK(chronicle.faults == faults);
  }
}

TEST_CASE("drift is the distance from the anchor, and the root mean square of those to others") {
  constexpr std::int64_t kBlocks = 7, kValues = kBlocks * kBlockValues;
  const auto offer_of = [](float value) {
    const std::vector<float> values(kValues, value);
    return Payload::copy_of(std::as_bytes(std::span(values)));
  };
  const Chunk chunk{.blocks = kBlocks, .pieces = {{.count = kValues}}};
  const Payload offers[] = {offer_of(1), {}, offer_of(-2), offer_of(5)};
  Likeness likeness = sample_likeness(Codec::fp32, chunk, offers);
  likeness += sample_likeness(Codec::fp32, chunk, offers);

  CHECK(likeness.count() == 3);
  CHECK(likeness.variance() / likeness.mean_square() == Approx(1 - 16.0 / 9 / 10));
  CHECK(likeness.from_anchor(2) == Approx(2));
  CHECK(likeness.from_others(0) == Approx(std::sqrt((3 * 3 + 4 * 4) / 2.0)));
  CHECK(likeness.from_others(3) == Approx(std::sqrt((4 * 4 + 7 * 7) / 2.0)));

  const Likeness alone = sample_likeness(Codec::fp32, chunk, std::span(offers).first(2));
  CHECK(alone.from_anchor(0) == Approx(1));
  CHECK(alone.mean_square() == 0);
}

TEST_CASE("a coordinator is alive while it replays, and ready from then until it ends or sticks") {
  Monitor monitor(kRun);
  const MetricsServer server(monitor, {"127.0.0.1", 0});
  httplib::Client client("127.0.0.1", server.endpoint().port);
  const auto probes = [&] {
    return std::pair(client.Get("/healthz")->status, client.Get("/readyz")->status);
  };
  CHECK(probes() == std::pair(200, 503));
  CHECK(monitor.pulse()->alive(monotonic_now() + 24h));
  monitor.beat(monotonic_now(), kRun, status_of(RunState::joining));
  CHECK(probes() == std::pair(200, 200));
  monitor.beat(monotonic_now() - 31s, kRun, status_of(RunState::running));
  CHECK(probes() == std::pair(503, 503));
  monitor.beat(monotonic_now(), kRun, status_of(RunState::finished));
  CHECK(probes() == std::pair(200, 503));
}

TEST_CASE(
    "a trainer that keeps inventing metrics' names makes no more series, and no name ends a "
    "label") {
  Monitor monitor(kRun);
  const MetricsServer server(monitor, {"127.0.0.1", 0});
  const auto scrape = [&](char letter) {
    std::map<std::string, double> metrics{{"loss", 3}, {"\"} 1\n\\", 4}};
    for (int i = 0; i < 40; ++i) metrics[fmt::format("{}{}", letter, i)] = i;
    monitor.beat(monotonic_now(), kRun, status_of(RunState::running, metrics));
    return httplib::Client("127.0.0.1", server.endpoint().port).Get("/metrics")->body;
  };
  CHECK(scrape('a').find("omitted{region=\"eu\"} 9\n") != std::string::npos);
  const std::string later = scrape('b');
  CHECK(later.find("omitted{region=\"eu\"} 40\n") != std::string::npos);
  CHECK(later.find("metric{region=\"eu\",name=\"loss\"} 3\n") != std::string::npos);
  CHECK(later.find(R"(name="\"} 1\n\\"} 4)") != std::string::npos);
}

}  // namespace
}  // namespace farsync::test
