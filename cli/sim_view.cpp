#include "cli/sim_view.h"

#include <nlohmann/json.hpp>

#include "core/codec_settings.h"
#include "core/run_file/toml.h"
#include "core/units.h"

namespace farsync::cli {
namespace {

using Row = std::vector<std::string>;

constexpr double kLeastShown = 0.001;

// The first column is aligned to the left, and the others to the right.
std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("  {:<{}}", row[0], widths[0]);
    for (std::size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

std::string dollars(double usd) {
  std::string text = fmt::format("{:.{}f}", usd, usd < 1000 ? 2 : 0);
  if (usd < 1000) return "$" + text;
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return "$" + text;
}

std::string share(double value) { return fmt::format("{:.3f}", value); }

Json whole(double bytes) { return bytes < 0x1p63 ? Json(std::llround(bytes)) : Json(bytes); }

Json json_of(const sims::Outcome& outcome) {
  return {{"seconds", outcome.seconds.count()},
          {"utilization", outcome.utilization},
          {"wan_bytes", whole(outcome.wan_bytes)},
          {"egress_usd", outcome.egress_usd}};
}

Json json_of(std::span<const sims::Part> parts) {
  Json list = Json::array();
  for (const sims::Part& part : parts) {
    list.push_back({{"cause", name_of(part.cause)}, {"what", part.what}, {"share", part.share}});
  }
  return list;
}

Json json_of(const sims::Candidate& candidate) {
  const SyncSettings& sync = candidate.run.sync;
  return {{"sync",
           {{"every", sync.every},
            {"fragments", sync.fragments},
            {"overlap", sync.overlap},
            {"codec", name_of(sync.codec)}}}};
}

Row row_of(const std::string& name, const sims::Outcome& outcome) {
  return {name, format_duration(outcome.seconds), share(outcome.utilization),
          format_bytes(outcome.wan_bytes), dollars(outcome.egress_usd)};
}

std::string outcomes(const sims::Result& result, const std::string& name) {
  return table({{"", "time", "utilization", "traffic", "egress"},
                row_of(name, result),
                row_of("gradients in every step", result.every_step)});
}

std::string breakdown(const std::string& heading, std::span<const sims::Part> parts) {
  std::vector<std::string> lines;
  for (const sims::Part& part : parts) {
    if (part.share < kLeastShown) break;
    lines.push_back(fmt::format("{:5.1f}%  {}", 100 * part.share, part.what));
  }
  return section(heading, lines);
}

std::string bottleneck_line(const sims::Result& result) {
  const sims::Part* part = result.bottleneck();
  return fmt::format("The bottleneck is {}.\n", part != nullptr ? part->what : "training itself");
}

std::string goodput(const sims::Result& result) {
  if (!result.goodput) return "";
  std::string text = fmt::format(
      "\nWith {} node failure{}, goodput is {}. A job that restarts whole would have {}.\n"
      "Counting the waits for rounds too, {} of the GPUs' time is useful. Saving is taken to be "
      "free.\n",
      result.goodput->failures, result.goodput->failures == 1 ? "" : "s",
      share(result.goodput->farsync), share(result.goodput->restarting_whole),
      share(result.useful));
  for (const sims::RegionResult& region : result.regions) {
    if (!region.gave_up) continue;
    text += fmt::format("Region {} gave up, after `failures.attempts` in a row.\n", region.name);
  }
  return text;
}

std::string round_heading(const RunFile& run, const sims::Result& result) {
  const std::string time = format_duration(result.round_time);
  if (result.pace) {
    return fmt::format(
        "Rounds come at {} of the rate that `every` asks for. One takes {}, which goes on:",
        share(*result.pace), time);
  }
  return fmt::format(
      "A round takes {}, and the overlap hides up to {}. Its time goes on:", time,
      format_duration(sims::slowest_step(run) * static_cast<double>(run.sync.overlap)));
}

std::string toml_of(const sims::Advice& advice) {
  const RunFile& run = advice.best.run;
  const SyncSettings& sync = run.sync;
  std::string rest;  // What else the prediction rests on.
  if (sync.codec_down) rest += fmt::format("codec_down = \"{}\"\n", name_of(*sync.codec_down));
  if (sync.uses(Codec::entropy)) rest += fmt::format("bits = {}\n", sync.rate.bits);
  if (sync.uses(Codec::topk)) rest += fmt::format("density = {}\n", sync.rate.density);
  return fmt::format(
      "[sync]\nevery = {}\nfragments = {}\noverlap = {}\ncodec = \"{}\"\n{}\n"
      "[coordinator]\nlocation = {}\n",
      sync.every, sync.fragments, sync.overlap, name_of(sync.codec), rest,
      run_file::toml_string(run.coordinator.location));
}

std::string runners_up(const sims::Advice& advice) {
  if (advice.runners_up.empty()) return "";
  std::vector<Row> rows = {
      {"", "every", "fragments", "overlap", "codec", "utilization", "egress a day"}};
  for (const sims::Candidate& each : advice.runners_up) {
    const SyncSettings& sync = each.run.sync;
    rows.push_back({each.why, std::to_string(sync.every), std::to_string(sync.fragments),
                    std::to_string(sync.overlap), label_of(sync.codec, sync.rate),
                    share(each.result.utilization), dollars(each.result.egress_usd_per_day)});
  }
  return "\nRunners-up:\n" + table(rows);
}

}  // namespace

std::string section(std::string_view heading, std::span<const std::string> lines) {
  if (lines.empty()) return "";
  std::string text = fmt::format("\n{}\n", heading);
  for (const std::string& line : lines) text += fmt::format("  {}\n", printable(line));
  return text;
}

Json to_json(const sims::Result& result) {
  Json regions = Json::array();
  for (const sims::RegionResult& region : result.regions) {
    regions.push_back({{"name", region.name},
                       {"utilization", region.utilization},
                       {"bytes_up", whole(region.bytes_up)},
                       {"bytes_down", whole(region.bytes_down)},
                       {"egress_usd", region.egress_usd},
                       {"restarts", region.restarts},
                       {"gave_up", region.gave_up}});
  }
  const sims::Part* bottleneck = result.bottleneck();
  Json json = json_of(result);
  json.update(Json{{"egress_usd_per_day", result.egress_usd_per_day},
                   {"steps", result.steps},
                   {"rounds", result.rounds},
                   {"joining_seconds", result.joining.count()},
                   {"bottleneck", bottleneck != nullptr ? name_of(bottleneck->cause) : "training"},
                   {"waits", json_of(result.waits)},
                   {"round_seconds", result.round_time.count()},
                   {"round_parts", json_of(result.round)},
                   {"every_step", json_of(result.every_step)},
                   {"useful", result.useful},
                   {"regions", regions}});
  if (result.pace) json["pace"] = *result.pace;
  if (result.goodput) {
    json.update(Json{{"failures", result.goodput->failures},
                     {"goodput", result.goodput->farsync},
                     {"whole_restart_goodput", result.goodput->restarting_whole}});
  }
  return json;
}

Json to_json(const sims::Advice& advice) {
  Json others = Json::array();
  for (const sims::Candidate& each : advice.runners_up) {
    Json& other = others.emplace_back(json_of(each));
    other.update(Json{{"why", each.why},
                      {"utilization", each.result.utilization},
                      {"egress_usd_per_day", each.result.egress_usd_per_day}});
  }
  Json json = json_of(advice.best);
  json.update(Json{{"coordinator",
                    {{"location", advice.best.run.coordinator.location},
                     {"memory_bytes", whole(advice.needs.memory_bytes)},
                     {"disk", advice.needs.disk_bits_per_second},
                     {"bandwidth", advice.needs.bits_per_second},
                     {"cores", advice.needs.cores}}},
                   {"met", advice.met},
                   {"toml", toml_of(advice)},
                   {"reasons", advice.reasons},
                   {"remedies", advice.remedies},
                   {"runners_up", others}});
  json.update(to_json(advice.best.result));
  return json;
}

std::string describe(const RunFile& run, sims::Exchange exchange, const sims::Result& result) {
  const SyncSettings& sync = run.sync;
  std::string codecs = label_of(sync.codec, sync.rate);
  if (sync.update_codec() != sync.codec) {
    codecs += fmt::format(" up, {} down", label_of(sync.update_codec(), sync.rate));
  }
  std::string text =
      fmt::format("{}: {} steps and {} rounds, with every = {}, fragments = {}, {} and {}\n\n",
                  printable(run.name), result.steps, result.rounds, sync.every, sync.fragments,
                  result.pace ? "elastic mode" : fmt::format("overlap = {}", sync.overlap), codecs);
  text += outcomes(result, exchange == sims::Exchange::ring ? "rounds in a ring" : "farsync");
  text += goodput(result) + "\n" + bottleneck_line(result);
  text += breakdown("Of their time, regions wait for:", result.waits);
  text += breakdown(round_heading(run, result), result.round);

  std::vector<Row> rows = {{"region", "utilization", "up", "down", "egress"}};
  for (const sims::RegionResult& region : result.regions) {
    rows.push_back({region.name, share(region.utilization), format_bytes(region.bytes_up),
                    format_bytes(region.bytes_down), dollars(region.egress_usd)});
  }
  return text + "\n" + table(rows);
}

std::string describe(const sims::Goal& goal, const sims::Advice& advice) {
  const sims::Result& result = advice.best.result;
  const sims::CoordinatorNeeds& needs = advice.needs;
  const std::string wanted =
      fmt::format("a utilization of {}{}", goal.utilization,
                  goal.usd_per_day ? " within " + dollars(*goal.usd_per_day) + " a day" : "");

  std::string text;
  if (advice.met) {
    text = fmt::format("For {}, put this in the run file:\n", wanted);
  } else {
    text = fmt::format("No setting gives {}.\n", wanted);
    if (result.utilization < goal.utilization && result.bottleneck() != nullptr) {
      text += bottleneck_line(result);
    }
    text += section("Any one of these would:", advice.remedies);
    text += "\nThis comes closest:\n";
  }
  text += fmt::format(
      "\n{}# At least {} of memory, {} core{}, a link of {}, and a disk that writes {}/s.\n",
      toml_of(advice), format_bytes(needs.memory_bytes), needs.cores, needs.cores == 1 ? "" : "s",
      format_bandwidth(needs.bits_per_second), format_bytes(needs.disk_bits_per_second / 8));
  text +=
      fmt::format("\nEgress costs {} a day. Over {} steps:\n{}", dollars(result.egress_usd_per_day),
                  result.steps, outcomes(result, "farsync"));
  return text + section("Why:", advice.reasons) + runners_up(advice);
}

}  // namespace farsync::cli
