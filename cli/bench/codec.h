// How fast one thread takes a model through each pass of each codec, beside the speed of memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings.h"

namespace farsync::bench {

inline constexpr std::int64_t kDefaultCodecValues = std::int64_t{64} << 20;
inline constexpr std::int64_t kMaxCodecValues = std::int64_t{256} << 20;

// Speeds are in GB of fp32 parameters a second of the thread's time, whatever else a pass reads and
// writes.
struct CodecResults {
  struct Row {
    Codec codec;
    Rate rate;
    double offer;           // Before packing. For `topk`, with feedback.
    double pack;            // With the entropy coder, or with zstd where it pays.
    double unpack;          // Next to free for a chunk that went raw.
    double merge;           // Of two offers, with momentum and the digest.
    double adopt;           // With the digest and the mix.
    double bits_per_value;  // Packed, with scales and headers.
    double entropy;  // In bits a value, of each chunk's levels and scales, if they are bytes.

    double encode() const { return 1 / (1 / offer + 1 / pack); }
    double decode() const { return 1 / (1 / unpack + 1 / adopt); }
  };

  std::int64_t values;  // Rounded up to whole blocks.
  std::string instruction_set;
  double read_only;  // A loop that reads the weights and the anchor, and does nothing with them.
  std::vector<Row> codecs;   // One for each.
  std::vector<Row> budgets;  // `entropy` at other rates.
};

// From now on the process uses none better. Refuses one that this processor lacks.
void use_instruction_set(std::string_view name);

// Measures on Gaussian deltas of fp32 weights, in 36 bytes of memory a value. The passes take
// turns, and each reports its best, so their ratios hold on a busy machine.
CodecResults measure_codecs(std::int64_t values = kDefaultCodecValues);

}  // namespace farsync::bench
