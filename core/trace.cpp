#include "core/trace.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace farsync::events {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kCoordinator = 1;

std::int64_t microseconds(Seconds time) { return std::llround(std::max(time.count(), 0.0) * 1e6); }

class Tracer {
 public:
  Trace trace(std::span<const Entry> entries) {
    name("process_name", kCoordinator, kCoordinator, "coordinator");
    for (const Entry& entry : entries) {
      now_ = entry.time;
      std::visit([this](const auto& what) { this->add(what); }, entry.what);
    }
    return {"{\"displayTimeUnit\":\"ms\",\"traceEvents\":[" + events_ + "\n]}\n", sending_.size()};
  }

 private:
  struct Lane {
    int thread;
    std::int64_t busy_until = 0;
  };

  void add(const Started& started) {
    for (const std::string& region : started.regions) process(region);
    instant(started.simulated ? "simulation started" : "started", {{"run", started.name}});
  }

  void add(const Model& model) { instant("model", {{"parameters", model.parameters}}); }
  void add(const Announcement& each) { instant(each.text, {{"warning", each.warning}}); }
  void add(const Ended& ended) { instant(ended.state, {{"reason", ended.reason}}); }

  void add(const Exchange& exchange) {
    const Json about = {{"round", exchange.round.number},
                        {"fragment", exchange.fragment},
                        {"step", exchange.step.number},
                        {"codec", exchange.codec},
                        {"codec_down", exchange.codec_down}};
    for (const Upload& upload : exchange.uploads) {
      slice(process(upload.region), "up", "upload", upload.began, upload.ended,
            {{"round", exchange.round.number}, {"bytes", upload.bytes}});
    }
    slice(kCoordinator, "disk", "store", exchange.closed, exchange.stored, about);
    slice(kCoordinator, "kernels", "merge", exchange.stored, exchange.merged, about);
    sending_[exchange.round] = {exchange.sending, exchange.bytes};
  }

  void add(const Adoption& adoption) {
    const int region = process(adoption.region);
    const Json about = {{"round", adoption.round.number}};
    trainer(region, "offering", adoption.offering, adoption.offered, about);
    trainer(region, "waiting", adoption.needed, adoption.adopting, about);
    trainer(region, "adopting", adoption.adopting, adoption.adopted, about);
    if (const auto sent = sending_.find(adoption.round); sent != sending_.end()) {
      slice(region, "down", "download", sent->second.first, adoption.arrived,
            {{"round", adoption.round.number}, {"bytes", sent->second.second}});
    }
  }

  void add(const Progress& progress) {
    const auto counter = [&](const std::string& name, double value) {
      if (!std::isfinite(value)) return;
      emit({{"ph", "C"},
            {"name", name},
            {"pid", process(progress.region)},
            {"ts", microseconds(now_)},
            {"args", {{"value", value}}}});
    };
    counter("step", static_cast<double>(progress.step.number));
    counter("bytes", static_cast<double>(progress.bytes_up + progress.bytes_down));
    for (const auto& [name, value] : progress.metrics) counter("metric " + name, value);
  }

  void add(const Drift& /*drift*/) {}

  // A trainer that did not wait shows no wait.
  void trainer(int region, const char* what, Seconds begin, Seconds end, const Json& about) {
    if (microseconds(end) > microseconds(begin)) slice(region, what, what, begin, end, about);
  }

  // Slices of one thread may not overlap, so a track has as many lanes as it needs.
  void slice(int process, const std::string& track, const char* what, Seconds begin, Seconds end,
             const Json& about) {
    const std::int64_t from = microseconds(begin), to = std::max(from, microseconds(end));
    std::vector<Lane>& lanes = tracks_[{process, track}];
    auto lane = std::ranges::find_if(lanes, [&](Lane each) { return each.busy_until <= from; });
    if (lane == lanes.end()) {
      lane = lanes.insert(lane, {++last_id_});
      name("thread_name", process, lane->thread, track);
    }
    lane->busy_until = std::max(to, from + 1);
    emit({{"ph", "X"},
          {"name", what},
          {"pid", process},
          {"tid", lane->thread},
          {"ts", from},
          {"dur", to - from},
          {"args", about}});
  }

  void instant(const std::string& what, const Json& about) {
    emit({{"ph", "i"},
          {"s", "p"},
          {"name", what},
          {"pid", kCoordinator},
          {"ts", microseconds(now_)},
          {"args", about}});
  }

  int process(const std::string& region) {
    const auto [place, added] = processes_.try_emplace(region, last_id_ + 1);
    if (added) name("process_name", place->second, ++last_id_, "region " + region);
    return place->second;
  }

  void name(const char* key, int process, int thread, const std::string& text) {
    emit({{"ph", "M"},
          {"name", key},
          {"pid", process},
          {"tid", thread},
          {"args", {{"name", text}}}});
  }

  void emit(const Json& event) { events_ += (events_.empty() ? "\n" : ",\n") + event.dump(); }

  Seconds now_{};
  std::string events_;
  int last_id_ = kCoordinator;  // Processes and threads share one set of numbers, as on Linux.
  std::map<std::string, int> processes_;
  std::map<std::pair<int, std::string>, std::vector<Lane>> tracks_;
  std::map<Round, std::pair<Seconds, std::uint64_t>> sending_;
};

}  // namespace

Trace to_trace(std::span<const Entry> entries) { return Tracer().trace(entries); }

}  // namespace farsync::events
