#include "core/run_file/keys.h"

#include <nlohmann/json.hpp>
#include <type_traits>

#include "core/error.h"
#include "core/run_file/kinds.h"
#include "core/words.h"

namespace farsync::run_file {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kVersion = 1;
constexpr DeviceKind kDevices[] = {DeviceKind::cpu, DeviceKind::h100, DeviceKind::h200,
                                   DeviceKind::cuda};

template <class T>
Json json_of(const T& field) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(field);
  } else {
    return field;
  }
}

Json json_of(Seconds duration) { return duration.count(); }
Json json_of(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json json_of(const std::variant<Seconds, std::int64_t>& interval) {
  if (const auto* time = std::get_if<Seconds>(&interval)) return json_of(*time);
  return {{"steps", std::get<std::int64_t>(interval)}};
}

template <class T, class Kind>
Key key(std::string_view name, T& field, Kind kind) {
  return {name, [&field, kind](const Value& value) { field = static_cast<T>(kind.read(value)); },
          [&field] { return Kind::write(field); }, [&field] { return json_of(field); }};
}

template <class T, class Kind>
Key key(std::string_view name, std::optional<T>& field, Kind kind) {
  return {name, [&field, kind](const Value& value) { field = kind.read(value); },
          [&field] { return field ? Kind::write(*field) : ""; },
          [&field] { return field ? json_of(*field) : Json(); }};
}

Key key(std::string_view name, std::map<std::string, std::string>& env, Environment kind) {
  return {name, [&env, kind](const Value& value) { env[value.variable] = kind.read(value); },
          [&env] { return Environment::write(env); }, [&env] { return Json(env); }};
}

constexpr Duration kRoundTrip{Seconds{0}};
constexpr Duration kStepTime{Seconds{1e-6}};
constexpr Bandwidth kBandwidth{1e3, 1e15};
constexpr Location kLocation{{255}};
constexpr Steps kInterval{{1, kMaxEvery}};

std::vector<Key> keys_of(SyncSettings& sync) {
  return {
      key("every", sync.every, kInterval),
      key("fragments", sync.fragments, Whole{1, kMaxFragments}),
      key("overlap", sync.overlap, Steps{{0, kMaxEvery - 1}}),
      key("mix", sync.mix, Number{0, 1}),
      key("codec", sync.codec, Choice<Codec>{kCodecs}),
      key("feedback", sync.feedback, Number{0, 1}),
      key("mode", sync.mode, Choice<Mode>{kModes}),
      key("quorum", sync.quorum, Whole{1, kMaxRegions}),
      key("timeout", sync.timeout, Duration{Seconds{1}}),
  };
}

std::vector<Key> keys_of(OuterSettings& outer) {
  return {
      key("lr", outer.lr, Number{.min = 0, .max = 100, .excluded = 0}),
      key("momentum", outer.momentum, Number{.min = 0, .max = 1, .excluded = 1}),
  };
}

std::vector<Key> keys_of(CoordinatorSettings& coordinator) {
  return {
      key("location", coordinator.location, kLocation),
      key("wait", coordinator.wait, Duration{Seconds{1e-3}}),
  };
}

std::vector<Key> keys_of(CheckpointSettings& checkpoint) {
  return {
      key("every", checkpoint.every, DurationOrSteps{{Seconds{1}}, kInterval}),
      key("keep", checkpoint.keep, Whole{1, 1'000'000}),
      key("keep_every", checkpoint.keep_every, kInterval),
  };
}

std::vector<Key> keys_of(RegionSettings& region) {
  return {
      key("name", region.name, RegionName{{63}}),  // A Kubernetes label holds no more.
      key("location", region.location, kLocation),
      key("device", region.device, Choice<DeviceKind>{kDevices}),
      key("nodes", region.nodes, Whole{1, kMaxRegionRanks}),
      key("ranks_per_node", region.ranks_per_node, Whole{1, kMaxRegionRanks}),
      key("env", region.env, Environment{65'536}),
      key("state_dir", region.state_dir, Text{4095}),
      key("bandwidth", region.link.bits_per_second, kBandwidth),
      key("rtt", region.link.rtt, kRoundTrip),
      key("step_time", region.step_time, kStepTime),
  };
}

std::vector<Key> keys_of(Link& wan) {
  return {
      key("bandwidth", wan.bits_per_second, kBandwidth),
      key("rtt", wan.rtt, kRoundTrip),
  };
}

std::vector<Key> keys_of(ModelSettings& model) {
  return {
      key("parameters", model.parameters, Count{{1, 1'000'000'000'000'000}}),
      key("step_time", model.step_time, kStepTime),
  };
}

}  // namespace

Key version_key() {
  const auto read = [](const Value& value) {
    if (parse_number(value.text) >= kVersion + 1) {
      refuse("version {} needs a newer farsync; this one reads version {}", value.text, kVersion);
    }
    Whole{1, kVersion}.read(value);
  };
  return {"version", read, [] { return Whole::write(kVersion); }, [] { return Json(kVersion); }};
}

std::vector<Table> tables_of(RunFile& run) {
  std::vector<Table> tables = {
      {"", {version_key(), key("name", run.name, Text{255}), key("seed", run.seed, Seed{})}},
      {"sync", keys_of(run.sync)},
      {"outer", keys_of(run.outer)},
      {"coordinator", keys_of(run.coordinator)},
      {"checkpoint", keys_of(run.checkpoint)},
  };
  for (std::size_t i = 0; i < run.regions.size(); ++i) {
    tables.push_back({"region", keys_of(run.regions[i]), i});
  }
  tables.push_back({"wan", keys_of(run.wan)});
  tables.push_back({"model", keys_of(run.model)});
  return tables;
}

std::optional<std::string> why_unavailable(std::string_view path) {
  if (path != "sync.bits" && path != "sync.density") return std::nullopt;
  return fmt::format("no codec takes this key: this version has {}",
                     listed(Choice<Codec>{kCodecs}.names()));
}

}  // namespace farsync::run_file
