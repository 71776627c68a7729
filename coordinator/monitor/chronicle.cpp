#include "coordinator/monitor/chronicle.h"

#include <algorithm>
#include <cmath>

#include "core/run_file.h"
#include "proto/status.h"

namespace farsync {
namespace {

constexpr std::size_t kPointsInAChart = 2048, kFewestPoints = 16;  // The first for all regions.
constexpr std::size_t kMaxNoteBytes = 1000;

bool has_lost_its_loss(const events::Progress& progress) {
  const auto loss = progress.metrics.find("loss");
  return loss != progress.metrics.end() && !std::isfinite(loss->second);
}

}  // namespace

bool MetricNames::admits(const std::string& name) {
  if (name == "loss") return true;
  if (names_.size() < kLimit) names_.insert(name);
  return names_.contains(name);
}

void Chronicle::add(const events::Entry& entry) {
  ++entries;
  now = std::max(now, entry.time);
  std::visit([this](const auto& what) { this->take(what); }, entry.what);
}

const Chronicle::Region& Chronicle::region(const std::string& name) const {
  static const Region kUnknown;
  const auto found = regions_.find(name);
  return found == regions_.end() ? kUnknown : found->second;
}

// Null past the most regions that a run can have.
Chronicle::Region* Chronicle::find_or_add(const std::string& name) {
  return regions_.size() < kMaxRegions || regions_.contains(name) ? &regions_[name] : nullptr;
}

void Chronicle::take(const events::Started& event) {
  if (starts++ > 0) {
    note(ended ? "a coordinator took up the run again" : "the coordinator was lost, and restarted",
         /*fault=*/!ended);
  }
  started = event;
  ended.reset();
}

void Chronicle::take(const events::Ended& event) {
  ended = event;
  note(fmt::format("the run {}{}{}", event.state, event.reason.empty() ? "" : ": ", event.reason),
       event.state == name_of(RunState::failed));
}

void Chronicle::take(const events::Exchange& event) {
  if (!rounds.empty() && event.round > rounds.back().exchange.round) {
    const events::Exchange& last = rounds.back().exchange;
    const double between = static_cast<double>(event.round.number) - last.round.number;
    const Seconds interval = std::max(event.merged - last.merged, Seconds{}) / between;
    round_interval += (interval - round_interval) / static_cast<double>(rounds.size());
  }
  if (rounds.size() == kMaxRounds) rounds.pop_front();
  rounds.push_back({event});

  Seconds first = event.closed;
  for (const events::Upload& upload : event.uploads) {
    // A region that has finished offers nothing, many rounds ahead.
    if (upload.bytes > 0) first = std::min(first, upload.began);
  }
  plot(round_duration, (event.merged - first).count());
  for (const events::Upload& upload : event.uploads) {
    Region* region = find_or_add(upload.region);
    if (region != nullptr && upload.bytes > 0) plot(region->lag, (upload.ended - first).count());
  }
}

void Chronicle::take(const events::Adoption& event) {
  for (RecentRound& round : rounds) {
    if (round.exchange.round == event.round && regions_.contains(event.region)) {
      round.adoptions[event.region] = event;
    }
  }
}

void Chronicle::take(const events::Progress& event) {
  Region* region = find_or_add(event.region);
  if (region == nullptr) return;
  add_pace(*region, event);
  plot(region->bytes, static_cast<double>(event.bytes_up + event.bytes_down));
  for (const auto& [name, value] : event.metrics) {
    if (metric_names_.admits(name)) plot(region->metrics[name], value);
  }
  if (has_lost_its_loss(event) && !has_lost_its_loss(region->latest)) {
    note(fmt::format("region {} reports a loss that is not finite", event.region), true);
  }
  region->latest = event;
}

// A region waits once in a round, so its pace is taken over a few of them.
void Chronicle::add_pace(Region& region, const events::Progress& event) const {
  const events::Progress& before = region.latest;
  if (event.steps_made <= before.steps_made || event.elapsed <= before.elapsed) return;
  const Seconds elapsed = event.elapsed - before.elapsed;
  const double kept = std::exp(-elapsed / std::max(3 * round_interval, Seconds{2}));
  Pace& pace = region.pace;
  pace = {kept * pace.steps + static_cast<double>(event.steps_made) - before.steps_made,
          kept * pace.elapsed + elapsed, kept * pace.waited + event.waited - before.waited};
  plot(region.speed, pace.steps / pace.elapsed.count());
  plot(region.utilization, utilization(pace.waited, pace.elapsed));
}

void Chronicle::take(const events::Drift& event) {
  if (event.fragment < 0 || event.fragment >= kMaxFragments) return;
  for (const auto& [name, distance] : event.from_anchor) {
    if (Region* each = find_or_add(name)) add_drift(each->from_anchor, event.fragment, distance);
  }
  for (const auto& [name, distance] : event.from_others) {
    if (Region* each = find_or_add(name)) add_drift(each->from_others, event.fragment, distance);
  }
}

void Chronicle::add_drift(Drift& drift, int fragment, double distance) const {
  drift.by_fragment[fragment] = distance;
  double squares = 0;
  for (const auto& each : drift.by_fragment) squares += each.second * each.second;
  plot(drift.series, std::sqrt(squares / static_cast<double>(drift.by_fragment.size())));
}

void Chronicle::plot(Series& series, double value) const {
  const std::size_t share = kPointsInAChart / std::max<std::size_t>(regions_.size(), 1);
  series.add(now, value, std::clamp(share, kFewestPoints, kMaxPoints));
}

void Chronicle::note(std::string_view text, bool fault) {
  faults += fault ? 1 : 0;
  if (notes.size() == kMaxNotes) {
    const auto newer_half = notes.begin() + kMaxNotes / 2;
    const auto routine = std::ranges::find(notes.begin(), newer_half, false, &Note::fault);
    notes.erase(routine == newer_half ? notes.begin() : routine);
  }
  notes.push_back({now, std::string(text.substr(0, kMaxNoteBytes)), fault});
}

}  // namespace farsync
