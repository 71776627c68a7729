#include "core/run_file/events.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "core/words.h"

namespace farsync::run_file {
namespace {

using Kind = LinkEvent::Kind;

void check_keys(const Section& given, const LinkEvent& event) {
  const auto need = [&](const std::string& key, std::string_view example) {
    if (given.find(key) == nullptr) {
      refuse(R"({0}: needs `{1}`, like {1} = "{2}")", given.where, key, example);
    }
  };
  const auto only_for = [&](Kind kind, const std::string& key, std::string_view example) {
    if (event.kind == kind) return need(key, example);
    if (const Value* value = given.find(key)) {
      refuse(R"({}: is for kind = "{}", and this is "{}")", value->where, name_of(kind),
             name_of(event.kind));
    }
  };
  need("kind", "outage");
  need("at", "10min");
  need("duration", "30s");
  only_for(Kind::spike, "rtt", "400ms");
  only_for(Kind::slow, "bandwidth", "10Mbit/s");
  if (event.repeat && *event.repeat <= event.duration) {
    refuse("{}: must be longer than the event's duration, which is {}", given.find("repeat")->where,
           exact_duration(event.duration));
  }
}

void check_region(const Section& given, const LinkEvent& event, const RunFile& run) {
  std::vector<std::string_view> names;
  names.reserve(run.regions.size());
  for (const RegionSettings& region : run.regions) names.emplace_back(region.name);
  if (event.region.empty() || std::ranges::count(names, event.region) > 0) return;
  const auto nearest = nearest_word(event.region, names);
  refuse(
      "{}: there is no region {}{}", given.find("region")->where, in_quotes(event.region),
      nearest ? fmt::format("; did you mean {}?", in_quotes(*nearest)) : ", only " + listed(names));
}

}  // namespace

void assign_events(const std::vector<Section>& given, RunFile& run) {
  std::vector<double> share_down(run.regions.size());
  for (std::size_t i = 0; i < run.events.size(); ++i) {
    const LinkEvent& event = run.events[i];
    check_keys(given[i], event);
    check_region(given[i], event, run);
    for (std::size_t r = 0; r < run.regions.size(); ++r) {
      RegionSettings& region = run.regions[r];
      if (!event.region.empty() && event.region != region.name) continue;
      region.link.events.push_back(event);
      if (event.kind != Kind::outage || !event.repeat) continue;
      share_down[r] += event.duration / *event.repeat;
      if (share_down[r] >= 1) {
        refuse("{}: the outages that repeat in region {} add up to all of the time",
               given[i].find("repeat")->where, region.name);
      }
    }
  }
}

}  // namespace farsync::run_file
