// Packed chunks, and the kernels that read their codes. The input is the number of blocks less one
// in two bytes, a byte that chooses the round's settings, and the chunk.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "compression/codec.h"
#include "compression/codes.h"
#include "compression/kernels.h"
#include "compression/merge_rules.h"
#include "rounds/outliers.h"
#include "tests/fuzz/target.h"

namespace farsync::fuzz {
namespace {

using Values = std::vector<float>;

// The kernels treat every block alike. Longer chunks matter only to the entropy coder.
constexpr std::int64_t kMostKernelBlocks = 8;

Codec codec_from(std::uint8_t byte) { return kCodecs[byte % std::size(kCodecs)]; }

struct Settings {
  explicit Settings(std::uint8_t byte)
      : pads((byte & 1) != 0),
        rate((byte & 2) != 0 ? Rate{kMinBits, kMinDensity} : Rate{kMaxBits, 0.5}),
        codec_down(codec_from(byte >> 2)) {}

  bool pads;  // The chunk is brought to the size of raw codes, which chance would seldom hit.
  Rate rate;
  Codec codec_down;
};

bool same_bits(const Values& a, const Values& b) {
  return std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

bool all_finite(const Values& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

struct Anchor {
  explicit Anchor(std::int64_t blocks) : values(blocks * kBlockValues, 0.5F) {}

  void adopt(const Kernels& kernels, Codec codec, std::span<const std::byte> codes) {
    Values weights(values.size(), 1);
    const AdoptTask task{codec, codes, values, 0, {{weights.data(), std::ssize(weights)}}, &digest};
    kernels.adopt({&task, 1}, 0.5F).wait();
  }

  std::vector<std::byte> merge(const Kernels& kernels, Codec codec,
                               std::span<const MergeTask::Offer> offers, const Settings& settings) {
    Values momentum(values.size(), 0.25F), residual(values.size());
    std::vector<std::byte> update(codes_size(settings.codec_down, blocks_for(std::ssize(values))));
    digest = kernels.merge({codec, offers, 0.7F, 0.7F, 0.5F, momentum, residual, values, 0, update,
                            settings.codec_down, settings.rate});
    return update;
  }

  Values values;
  Digest digest = 0;
};

void check_bound(Codec codec, std::int64_t blocks, std::span<const std::byte> codes, float bound) {
  require(reference_kernels().inspect(codec, codes) == bound, "the kernels find one bound");
  Values values(kBlockValues);
  for (std::int64_t block = 0; block < blocks && std::isfinite(bound); ++block) {
    decode_block(codec, codes, block, values);
    require(std::ranges::all_of(values, [&](float value) { return std::abs(value) <= bound; }),
            "no value is past the bound");
  }
}

// As an offer that the coordinator has let in.
void check_round(Codec codec, std::int64_t blocks, std::span<const std::byte> codes,
                 const Settings& settings) {
  const MergeTask::Offer offers[] = {{codes, 0.25F}, {codes, 0.75F}};
  Anchor fast(blocks), plain(blocks), region(blocks);
  const std::vector<std::byte> update = fast.merge(simd_kernels(), codec, offers, settings);
  require(plain.merge(reference_kernels(), codec, offers, settings) == update &&
              same_bits(fast.values, plain.values) && fast.digest == plain.digest,
          "the fast merge has the reference's bits");
  require(all_finite(fast.values), "the anchor stays finite");

  const Payload sent = unpack(settings.codec_down, blocks, pack(settings.codec_down, update));
  region.adopt(simd_kernels(), settings.codec_down, sent.bytes());
  require(same_bits(region.values, fast.values) && region.digest == fast.digest,
          "a region adopts the coordinator's anchor");

  const Chunk chunk{0, Kind::trained, 0, blocks, {{0, 0, blocks * kBlockValues - 1, 0}}};
  require(all_finite(merge_by_rule(MergeRule::direction, codec, offers, chunk)),
          "every merge rule gives finite values");
}

}  // namespace

void test_one(std::string_view input) {
  if (input.size() < 3) return;
  const std::int64_t blocks = 1 + load_at<std::uint16_t>(input.data(), 0) % kMaxChunkBlocks;
  const Settings settings(input[2]);
  std::string packed(input.substr(3));
  const Codec codec = codec_from(packed.size() > 1 ? packed[1] : 0);
  if (settings.pads && blocks <= kMostKernelBlocks) {
    packed.resize(kPackedHeaderBytes + codes_size(codec, blocks));
  }

  const auto codes = unless_refused([&] { return unpack(codec, blocks, payload_from(packed)); });
  if (!codes) return;
  require(codes->size() == codes_size(codec, blocks), "codes have the layout's size");
  const Payload again = pack(codec, codes->bytes());
  require(again.size() <= codes->size() + kPackedHeaderBytes, "packing adds only its header");
  require(view_of(unpack(codec, blocks, again)) == view_of(*codes), "packing loses nothing");
  if (blocks > kMostKernelBlocks) return;

  // A rank adopts whatever unpacks, and only then compares digests.
  Anchor(blocks).adopt(simd_kernels(), codec, codes->bytes());
  const float bound = simd_kernels().inspect(codec, codes->bytes());
  check_bound(codec, blocks, codes->bytes(), bound);
  if (bound < coordinator::kLargestDelta) check_round(codec, blocks, codes->bytes(), settings);
}

}  // namespace farsync::fuzz
