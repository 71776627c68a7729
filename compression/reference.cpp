// The kernels as plain loops, one value at a time. These define the results.
#include <algorithm>
#include <array>
#include <iterator>

#include "compression/arithmetic.h"
#include "compression/codes.h"
#include "compression/host_kernels.h"
#include "compression/rules.h"
#include "core/error.h"

namespace farsync {
namespace {

using namespace arithmetic;

using Block = std::array<float, kBlockValues>;

float read(const Buffer& weights, std::int64_t i) {
  switch (weights.type) {
    case DType::bf16: return from_bf16(load_at<std::uint16_t>(weights.data, i));
    case DType::f16: return from_f16(load_at<std::uint16_t>(weights.data, i));
    default: return load_at<float>(weights.data, i);
  }
}

void write(const Buffer& weights, std::int64_t i, float value) {
  switch (weights.type) {
    case DType::bf16: return store_at(weights.data, i, to_bf16(value));
    case DType::f16: return store_at(weights.data, i, to_f16(value));
    default: return store_at(weights.data, i, value);
  }
}

float rounded_to(DType type, float value) {
  switch (type) {
    case DType::bf16: return from_bf16(to_bf16(value));
    case DType::f16: return from_f16(to_f16(value));
    default: return value;
  }
}

std::uint32_t largest_in(const Block& x) {
  std::uint32_t largest = 0;
  for (const float value : x) largest = std::max(largest, magnitude_of(value));
  return largest;
}

// What a rule may ask of a block (rules/rule.h).
struct Survey {
  struct Grades {
    const Block& x;
    int base;

    int cost(const rules::Costs& costs, int cut) const {
      int sum = 0;
      for (const float value : x) sum += costs.of(rules::key_of(magnitude_of(value)) - base - cut);
      return sum;
    }
  };

  const Block& x;

  Grades grades(int base) const { return {x, base}; }

  int count_above(std::uint32_t magnitude) const {
    int count = 0;
    for (const float value : x) count += magnitude_of(value) > magnitude;
    return count;
  }

  int count_equal(std::uint32_t magnitude, int among_first) const {
    int count = 0;
    for (int i = 0; i < among_first; ++i) count += magnitude_of(x[i]) == magnitude;
    return count;
  }
};

void encode(const Block& x, Codes<std::byte> codes, std::int64_t block, const rules::Plan& plan) {
  rules::Cut cut{};
  if (codes.levels() > 0) {
    cut = has_rule(codes.codec())
              ? rules::cut_for(codes.codec(), plan, Survey{x}, largest_in(x), block)
              : rules::Cut{scale_for(largest_in(x), codes.levels())};
    codes.set_scale(block, cut.scale);
  }
  const float inverse_step = has_levels(cut.scale) ? 1 / step_of(cut.scale) : 0;
  const auto level = [&](int i) -> std::uint8_t {
    return has_levels(cut.scale) && cut.keeps(x[i], i) ? to_level(x[i], inverse_step) : 0;
  };
  std::byte* const out = codes.values(block);
  for (int i = 0; i < kBlockValues; ++i) {
    switch (codes.codec()) {
      case Codec::fp32: store_at(out, i, to_fp32(x[i])); break;
      case Codec::bf16: store_at(out, i, to_bf16(x[i])); break;
      default: store_at(out, i, level(i)); break;
      case Codec::int4:
        if (i >= kHalfBlock) return;
        store_at<std::uint8_t>(out, i, (level(i) & 0xf) | level(i + kHalfBlock) << 4);
    }
  }
}

template <class Byte>
[[gnu::noinline]] Block decode(Codes<Byte> codes, std::int64_t block) {
  const float step = codes.levels() > 0 ? step_of(codes.scale(block)) : 0;
  const std::byte* const in = codes.values(block);
  Block x;
  for (int i = 0; i < kBlockValues; ++i) {
    switch (codes.codec()) {
      case Codec::fp32: x[i] = load_at<float>(in, i); break;
      case Codec::bf16: x[i] = from_bf16(load_at<std::uint16_t>(in, i)); break;
      default: x[i] = from_level(load_at<std::int8_t>(in, i), codes.levels(), step); break;
      case Codec::int4:
        const int byte = load_at<std::uint8_t>(in, i % kHalfBlock);
        const int nibble = i < kHalfBlock ? byte & 0xf : byte >> 4;
        x[i] = from_level(nibble < 8 ? nibble : nibble - 16, codes.levels(), step);
    }
  }
  return x;
}

class Reference final : public HostKernels {
  void capture_piece(const Buffer& weights, float* anchor) const override {
    for (std::int64_t i = 0; i < weights.count; ++i) anchor[i] = read(weights, i);
  }

  void offer_chunk(const OfferTask& task, float feedback) const override {
    const Codes codes(task.codec, task.codes);
    const rules::Plan plan = rules::plan_for(task.codec, task.rate);
    std::int64_t block = 0;
    for (const Buffer& piece : task.weights) {
      for (std::int64_t begin = 0; begin < piece.count; begin += kBlockValues, ++block) {
        const std::int64_t at = block * kBlockValues;
        Block x{};
        for (int i = 0; i < std::min(kBlockValues, piece.count - begin); ++i) {
          x[i] = read(piece, begin + i) - rounded_to(piece.type, task.anchor[at + i]);
          if (!task.residual.empty()) x[i] += feedback * task.residual[at + i];
        }
        encode(x, codes, block, plan);
        if (task.next_residual.empty()) continue;
        const Block sent = decode(codes, block);
        for (int i = 0; i < kBlockValues; ++i) task.next_residual[at + i] = x[i] - sent[i];
      }
    }
  }

  Digest adopt_chunk(const AdoptTask& task, float mix) const override {
    const Codes codes(task.codec, task.codes);
    for (std::int64_t block = 0; block < codes.blocks(); ++block) {
      const Block update = decode(codes, block);
      for (int i = 0; i < kBlockValues; ++i) task.anchor[block * kBlockValues + i] += update[i];
    }
    const float* anchor = task.anchor.data();
    for (const Buffer& piece : task.weights) {
      if (piece.data != nullptr) mix_run({piece, anchor}, mix);
      anchor += blocks_for(piece.count) * kBlockValues;
    }
    return digest_blocks(task.anchor, task.first_block);
  }

  void mix_run(const MixTask& task, float mix) const override {
    for (std::int64_t i = 0; i < task.weights.count; ++i) {
      const float g = task.anchor[i];
      if (task.adds) {
        write(task.weights, i, read(task.weights, i) + g);
      } else {
        write(task.weights, i, mix == 0 ? g : g + mix * (read(task.weights, i) - g));
      }
    }
  }

  Digest merge_chunk(const MergeTask& task) const override {
    const Codes update(task.update_codec(), task.update);
    const rules::Plan plan = rules::plan_for(update.codec(), task.rate);
    for (std::int64_t block = 0; block < update.blocks(); ++block) {
      const std::int64_t at = block * kBlockValues;
      Block u{};
      for (const MergeTask::Offer& offer : task.offers) {
        const Block delta = decode(Codes(task.codec, offer.codes), block);
        for (int i = 0; i < kBlockValues; ++i) u[i] += offer.share * delta[i];
      }
      for (int i = 0; i < kBlockValues; ++i) {
        if (!task.momentum.empty()) {
          float& m = task.momentum[at + i];
          m = flushed(task.momentum_decay * m + u[i]);
          u[i] = task.lr * (u[i] + task.momentum_decay * m);
        }
        if (!task.residual.empty()) u[i] += task.feedback * task.residual[at + i];
      }
      encode(u, update, block, plan);
      const Block sent = decode(update, block);
      for (int i = 0; i < kBlockValues; ++i) {
        if (!task.residual.empty()) task.residual[at + i] = u[i] - sent[i];
        task.anchor[at + i] += sent[i];
      }
    }
    return digest_blocks(task.anchor, task.first_block);
  }

  Digest digest_blocks(std::span<const float> anchor, std::int64_t first_block) const override {
    Digest digest = 0;
    for (std::int64_t block = 0; block < std::ssize(anchor) / kBlockValues; ++block) {
      std::uint64_t sum = 0;
      for (int i = 0; i < kBlockValues; ++i) {
        sum += std::uint64_t{bits_of(anchor[block * kBlockValues + i])} * value_key(i);
      }
      digest += block_hash(sum, first_block + block);
    }
    return digest;
  }

  std::uint32_t largest_magnitude(Codes<const std::byte> codes) const override {
    std::uint32_t largest = 0;
    for (std::int64_t block = 0; block < codes.blocks(); ++block) {
      const bool by_scale = codes.levels() > 0 && !has_rule(codes.codec());
      largest = std::max(largest, by_scale ? bound_of(codes.scale(block), codes.levels())
                                           : largest_in(decode(codes, block)));
    }
    return largest;
  }
};

}  // namespace

const Kernels& reference_kernels() {
  static const Reference kernels;
  return kernels;
}

void decode_block(Codec codec, std::span<const std::byte> codes, std::int64_t block,
                  std::span<float> values) {
  const Codes chunk(codec, codes);
  if (block < 0 || block >= chunk.blocks()) {
    fail("a chunk of {} blocks has no block {}", chunk.blocks(), block);
  }
  if (values.size() != kBlockValues) {
    fail("a block decodes to {} values, not {}", kBlockValues, values.size());
  }
  const StandardFloatMode mode;
  std::ranges::copy(decode(chunk, block), values.begin());
}

}  // namespace farsync
