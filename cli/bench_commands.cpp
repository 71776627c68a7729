#include <nlohmann/json.hpp>

#include "cli/bench/codec.h"
#include "cli/bench/gpu.h"
#include "cli/commands.h"
#include "core/codec_settings.h"
#include "core/units.h"

namespace farsync::cli {

void bench_codec(Console& console, const std::optional<std::string>& values,
                 const std::optional<std::string>& instruction_set) {
  if (instruction_set) bench::use_instruction_set(*instruction_set);
  const bench::CodecResults results =
      bench::measure_codecs(values ? parse_count(*values) : bench::kDefaultCodecValues);

  std::string text = fmt::format(
      "{} values, one thread, {}, in GB of fp32 parameters a second\n"
      "a loop that only reads both inputs: {:.1f}\n"
      "encode is offer and pack, decode is unpack and adopt, and shares are of that loop's "
      "speed\n\n"
      "{:<20}      offer   pack unpack  merge  adopt     encode     decode    bits entropy\n",
      results.values, results.instruction_set, results.read_only, "codec");
  const auto with_share = [&](double speed) {
    return fmt::format("{:>5.1f} {:>3.0f}%", speed, 100 * speed / results.read_only);
  };
  const auto report = [&](const bench::CodecResults::Row& row) -> Json {
    // Unpacking a chunk that went raw copies nothing, so its speed means nothing.
    const std::string unpack =
        row.unpack > 10 * results.read_only ? "-" : fmt::format("{:.1f}", row.unpack);
    text +=
        fmt::format("{:<20} {} {:>6.1f} {:>6} {:>6.1f} {:>6.1f} {} {} {:>7.3f} {:>7}\n",
                    label_of(row.codec, row.rate), with_share(row.offer), row.pack, unpack,
                    row.merge, row.adopt, with_share(row.encode()), with_share(row.decode()),
                    row.bits_per_value, row.entropy > 0 ? fmt::format("{:.3f}", row.entropy) : "-");
    Json json = {{"offer", row.offer},
                 {"offer_ratio", row.offer / results.read_only},
                 {"pack", row.pack},
                 {"unpack", row.unpack},
                 {"merge", row.merge},
                 {"adopt", row.adopt},
                 {"encode", row.encode()},
                 {"encode_ratio", row.encode() / results.read_only},
                 {"decode", row.decode()},
                 {"decode_ratio", row.decode() / results.read_only},
                 {"bits_per_value", row.bits_per_value}};
    if (row.entropy > 0) json["entropy"] = row.entropy;
    if (row.codec == Codec::entropy) json["bits"] = row.rate.bits;
    if (row.codec == Codec::topk) json["density"] = row.rate.density;
    return json;
  };
  Json codecs = Json::object(), budgets = Json::array();
  for (const auto& row : results.codecs) codecs[std::string(name_of(row.codec))] = report(row);
  text += "\n";
  for (const auto& row : results.budgets) budgets.push_back(report(row));
  console.result({{"values", results.values},
                  {"instruction_set", results.instruction_set},
                  {"read_only", results.read_only},
                  {"codecs", codecs},
                  {"budgets", budgets}},
                 text);
}

void bench_gpu(Console& console, const std::optional<std::string>& values) {
  const bench::GpuResults results =
      bench::measure_gpu(values ? parse_count(*values) : bench::kDefaultGpuValues);

  std::string text = fmt::format(
      "{} values in int4 on {}, in GB read and written a second\n"
      "a device-to-device copy: {:.0f}\n\n"
      "pass   weights  milliseconds    GB/s  of that\n",
      results.values, results.model, results.copy);
  Json int4 = Json::object();
  for (const bench::GpuResults::Row& row : results.passes) {
    const double ratio = row.bandwidth / results.copy;
    text += fmt::format("{:<6} {:<7} {:>13.3f} {:>7.0f} {:>7.0f}%\n", row.pass,
                        name_of(row.weights), 1e3 * row.time.count(), row.bandwidth, 100 * ratio);
    // As `bench codec` has them: in GB of fp32 parameters a second.
    const std::string key = row.weights == DType::f32 ? row.pass : row.pass + "_bf16";
    int4[key] = 1e-9 * sizeof(float) * results.values / row.time.count();
    int4[key + "_ratio"] = ratio;
  }
  console.result({{"values", results.values},
                  {"gpu", results.model},
                  {"copy", results.copy},
                  {"codecs", {{"int4", int4}}}},
                 text);
}

}  // namespace farsync::cli
