#include "coordinator/monitor/metrics.h"

#include <prometheus/text_serializer.h>

#include "core/egress.h"

namespace farsync {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

// One scrape's samples. A registry would keep series of its own, and these are all kept elsewhere.
class Samples {
 public:
  // By Prometheus's convention, a name that ends in _total is a counter's.
  void add(std::string_view name, std::string_view help, double value, Labels labels = {}) {
    const auto [place, added] = places_.try_emplace(name, families_.size());
    if (added) {
      using enum prometheus::MetricType;
      families_.push_back({fmt::format("farsync_{}", name), std::string(help),
                           name.ends_with("_total") ? Counter : Gauge});
    }
    families_[place->second].metric.push_back({std::move(labels), {value}, {value}});
  }

  void add(std::string_view name, std::string_view help, const Series& series, Labels labels = {}) {
    if (!series.points().empty()) add(name, help, series.latest(), std::move(labels));
  }

  template <class State>
  void add_state(std::string_view name, State state, State last, Labels labels = {}) {
    labels.push_back({"state"});
    for (int number = 0; number <= static_cast<int>(last); ++number) {
      const auto each = static_cast<State>(number);
      labels.back().value = name_of(each);
      add(name, "1 for the present state, and 0 for the others.", each == state, labels);
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string_view, std::size_t> places_;
};

void add_run(Samples& out, const Pulse& pulse, const Chronicle& chronicle, Time now) {
  const Status& status = pulse.status;
  out.add_state("run_state", status.state, RunState::stopped);
  out.add("round", "The last round that is stored.", status.round.number);
  out.add("step", "The run's step.", status.step.number);
  out.add("parameters", "The model's parameters.", status.parameters);
  out.add("quorum", "The fewest regions with which rounds go on.", pulse.run.sync.quorum);
  out.add("warnings", "Standing warnings, which `farsync status` prints.", status.warnings.size());
  out.add("faults_total", "Faults in the event log.", chronicle.faults);
  out.add("coordinator_starts_total", "Coordinators that the run has had.", chronicle.starts);
  out.add("round_age_seconds", "Time since the last round, or since the state changed.",
          (now - pulse.round_since).count());
  out.add("round_interval_seconds", "The usual time from one round to the next.",
          chronicle.round_interval.count());
  out.add("round_duration_seconds", "From the last logged round's first offer to its update.",
          chronicle.round_duration);
}

void add_region(Samples& out, const Pulse& pulse, std::size_t index, const Chronicle::Region& past,
                MetricNames& exported) {
  const RegionStatus& region = pulse.status.regions[index];
  const Report& report = region.report;
  const Labels own{{"region", region.name}};
  const auto with = [&](const char* label, const std::string& value) {
    return Labels{own.front(), {label, value}};
  };

  out.add_state("region_state", region.state, RegionState::drained, own);
  out.add("region_ranks", "A region's ranks.", region.ranks, own);
  out.add("region_rejoins_total", "Times that it has joined again.", region.rejoins, own);
  out.add("region_steps_total", "Steps that it has made.", report.steps_made, own);
  out.add("region_training_seconds_total", "Time from its first step, less restarts.",
          report.elapsed.count(), own);
  out.add("region_waiting_seconds_total", "The part of that time spent on synchronisation.",
          report.waited.count(), own);

  constexpr std::string_view kBytes = "Bytes to and from the coordinator.";
  out.add("region_bytes_total", kBytes, region.traffic.up, with("direction", "up"));
  out.add("region_bytes_total", kBytes, region.traffic.down, with("direction", "down"));
  out.add("region_egress_dollars_total", "What those bytes cost, in US dollars.",
          egress_usd(pulse.run, index, region.traffic.up + region.traffic.down), own);
  if (past.latest.rtt) {
    out.add("region_round_trip_seconds", "Its link's round trip, as measured on joining.",
            past.latest.rtt->count(), own);
  }
  out.add("region_offer_lag_seconds", "From a round's first offer to the end of this region's.",
          past.lag, own);

  constexpr std::string_view kDrift = "Root mean square distance of a weight when it is offered.";
  out.add("region_drift", kDrift, past.from_anchor.series, with("from", "anchor"));
  out.add("region_drift", kDrift, past.from_others.series, with("from", "others"));

  int omitted = 0;
  for (const auto& [name, value] : report.metrics) {
    if (exported.admits(name)) {
      out.add("region_metric", "What its trainer last reported.", value, with("name", name));
    } else {
      ++omitted;
    }
  }
  out.add("region_metrics_omitted", "Its trainer's metrics past the limit on names.", omitted, own);
}

std::string scrape(const Monitor& monitor, const Pulse& pulse, Time now, MetricNames& exported) {
  Samples out;
  out.add("run_info", "The run's name.", 1, {{"name", pulse.status.name}});
  out.add("ready", "1 while /readyz succeeds.", pulse.ready(now));
  if (pulse.starting) return out.text();  // Its counters would seem to start again.
  monitor.read([&](const Chronicle& chronicle) {
    add_run(out, pulse, chronicle, now);
    for (std::size_t i = 0; i < pulse.status.regions.size(); ++i) {
      add_region(out, pulse, i, chronicle.region(pulse.status.regions[i].name), exported);
    }
  });
  return out.text();
}

}  // namespace

MetricsServer::MetricsServer(const Monitor& monitor, const Endpoint& listen)
    : monitor_(monitor), server_(listen, std::bind_front(&MetricsServer::answer, this)) {}

HttpServer::Response MetricsServer::answer(const HttpServer::Request& request) {
  const std::shared_ptr<const Pulse> pulse = monitor_.pulse();
  const Time now = monotonic_now();
  if (request.path == "/metrics") {
    return {200, scrape(monitor_, *pulse, now, exported_),
            "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (request.path != "/healthz" && request.path != "/readyz") {
    return {404, "this address has /metrics, /healthz and /readyz\n"};
  }
  if (!pulse->alive(now)) {
    return {503, fmt::format("the coordinator's loop has not run for {:.0f} s\n",
                             (now - pulse->time).count())};
  }
  if (request.path == "/healthz" || pulse->ready(now)) return {200, "ok\n"};
  return {503, pulse->starting ? "the coordinator is replaying its log\n" : "the run has ended\n"};
}

}  // namespace farsync
