#include "coordinator/likeness.h"

#include <algorithm>
#include <array>

#include "compression/kernels.h"

namespace farsync {

Likeness sample_likeness(Codec codec, const Chunk& chunk, std::span<const Payload> offers) {
  constexpr std::int64_t kBlocksSampled = 4;
  const auto count = static_cast<double>(
      std::ranges::count_if(offers, [](const Payload& codes) { return !codes.empty(); }));
  Likeness likeness;
  if (count < 2) return likeness;

  const std::int64_t stride = (chunk.blocks + kBlocksSampled - 1) / kBlocksSampled;
  for (std::int64_t block = 0; block < chunk.blocks; block += stride) {
    std::array<float, kBlockValues> values;
    std::array<double, kBlockValues> means{};
    double mean_square = 0;
    for (const Payload& codes : offers) {
      if (codes.empty()) continue;
      decode_block(codec, codes.bytes(), block, values);
      for (std::size_t i = 0; i < values.size(); ++i) {
        means[i] += values[i] / count;
        mean_square += static_cast<double>(values[i]) * values[i] / count;
      }
    }
    likeness.mean_square += mean_square;
    likeness.variance += mean_square;
    for (const double mean : means) likeness.variance -= mean * mean;
  }
  return likeness;
}

}  // namespace farsync
