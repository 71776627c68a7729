#include <nlohmann/json.hpp>

#include "cli/bench/codec.h"
#include "cli/commands.h"
#include "core/units.h"

namespace farsync::cli {

void bench_codec(Console& console, const std::optional<std::string>& values) {
  const bench::CodecResults results =
      bench::measure_codecs(values ? parse_count(*values) : bench::kDefaultCodecValues);

  std::string text = fmt::format(
      "{} values, one thread, {}, in GB of fp32 parameters a second\n"
      "a loop that only reads both inputs: {:.1f}\n\n"
      "codec   offer  of that    pack  unpack   merge   adopt  bits a value\n",
      results.values, results.instruction_set, results.read_only);
  Json codecs = Json::object();
  for (const bench::CodecResults::Row& row : results.codecs) {
    const double ratio = row.offer / results.read_only;
    // Unpacking a chunk that went raw copies nothing, so its speed means nothing.
    const std::string unpack =
        row.unpack > 10 * results.read_only ? "-" : fmt::format("{:.1f}", row.unpack);
    text += fmt::format("{:<5} {:>7.1f} {:>7.0f}% {:>7.1f} {:>7} {:>7.1f} {:>7.1f} {:>13.2f}\n",
                        name_of(row.codec), row.offer, 100 * ratio, row.pack, unpack, row.merge,
                        row.adopt, row.bits_per_value);
    codecs[std::string(name_of(row.codec))] = {{"offer", row.offer},
                                               {"offer_ratio", ratio},
                                               {"pack", row.pack},
                                               {"unpack", row.unpack},
                                               {"merge", row.merge},
                                               {"adopt", row.adopt},
                                               {"bits_per_value", row.bits_per_value}};
  }
  console.result({{"values", results.values},
                  {"instruction_set", results.instruction_set},
                  {"read_only", results.read_only},
                  {"codecs", codecs}},
                 text);
}

}  // namespace farsync::cli
