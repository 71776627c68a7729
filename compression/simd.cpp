// The kernels on Highway. Each pass takes one block through all of its steps before it moves on, so
// memory sees every operand once.
#include <algorithm>
#include <cstring>
#include <iterator>
#include <vector>

#include "compression/host_kernels.h"

// foreach_target.h includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compression/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_SCALAR  // A processor with no vectors that Highway can use.

namespace farsync::HWY_NAMESPACE {
const Kernels& kernels() { return reference_kernels(); }
}  // namespace farsync::HWY_NAMESPACE

#else

#include "compression/simd_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace farsync::HWY_NAMESPACE {
namespace {

// Room for a block of any type. The steps work on whole blocks, so the last values of a piece go
// through one of these, and the memory behind them is never touched.
struct alignas(kLineBytes) Block {
  float values[kBlockValues];

  static Block padded(const void* bytes, std::size_t size) {
    Block block{};
    std::memcpy(block.values, bytes, size);
    return block;
  }
};

// The values of a piece that lie in one of its blocks.
struct Weights {
  Weights(const Buffer& piece, std::int64_t block)
      : type(piece.type),
        value_bytes(type == DType::f32 ? F32::kBytes : Bf16::kBytes),
        count(static_cast<int>(std::min(kBlockValues, piece.count - block * kBlockValues))),
        data(static_cast<std::byte*>(piece.data) + block * kBlockValues * value_bytes) {}

  bool whole() const { return count == kBlockValues; }
  std::size_t bytes() const { return count * value_bytes; }

  DType type;
  std::size_t value_bytes;
  int count;
  std::byte* data;
};

void widen(DType type, const void* w, float* g) {
  with_type(type, [=]<class Type>(Type) HWY_ATTR {
    for_vectors([=](int i) HWY_ATTR { store(Type::read(w, i), g, i); });
  });
}

// x = w − g. Returns its largest magnitudes, by lane.
Bits subtract(DType type, const void* w, const float* g, float* x) {
  return with_type(type, [=]<class Type>(Type) HWY_ATTR {
    Bits largest = Zero(kU32);
    for_vectors([&](int i) HWY_ATTR {
      fetch_ahead<Type::kBytes>(w, i);
      const Floats delta = Sub(Type::read(w, i), Type::rounded(F32::read(g, i)));
      store(delta, x, i);
      largest = Max(largest, magnitudes_of(delta));
    });
    return largest;
  });
}

// x = x + β·e
void feed_back(float feedback, const float* e, float* x) {
  for_vectors([=](int i) HWY_ATTR {
    fetch_ahead(e, i);
    store(Add(F32::read(x, i), times(feedback, F32::read(e, i))), x, i);
  });
}

// e = x − decode(codes)
void keep_residual(const float* x, Codes<std::byte> codes, std::int64_t block, float* e) {
  decode(codes, block, [=](int i, Floats sent) HWY_ATTR {
    fetch_ahead(e, i);
    store(Sub(F32::read(x, i), sent), e, i);
  });
}

// x = x + share·decode(codes)
void accumulate(float share, Codes<const std::byte> codes, std::int64_t block, float* x) {
  decode(codes, block, [=](int i, Floats delta) HWY_ATTR {
    store(Add(F32::read(x, i), times(share, delta)), x, i);
  });
}

// g = g + decode(codes)
void advance(Codes<const std::byte> codes, std::int64_t block, float* g) {
  decode(codes, block, [=](int i, Floats update) HWY_ATTR {
    fetch_ahead(g, i);
    store(Add(F32::read(g, i), update), g, i);
  });
}

// m = μ·m + d, and then d = η·(d + μ·m)
void nesterov(float lr, float decay, float* m, float* d) {
  for_vectors([=](int i) HWY_ATTR {
    fetch_ahead(m, i);
    const Floats delta = F32::read(d, i);
    const Floats momentum = flushed_lanes(Add(times(decay, F32::read(m, i)), delta));
    store(momentum, m, i);
    store(times(lr, Add(delta, times(decay, momentum))), d, i);
  });
}

// w = g + α·(w − g), or w + g
void mix_whole(DType type, void* w, const float* g, float mix, bool adds) {
  with_type(type, [=]<class Type>(Type) HWY_ATTR {
    for_vectors([=](int i) HWY_ATTR {
      fetch_ahead<Type::kBytes>(w, i);
      Floats mixed = F32::read(g, i);
      if (adds) {
        mixed = Add(Type::read(w, i), mixed);
      } else if (mix != 0) {
        mixed = Add(mixed, times(mix, Sub(Type::read(w, i), mixed)));
      }
      Type::write(mixed, w, i);
    });
  });
}

void mix_block(const Weights& w, const float* g, float mix, bool adds = false) {
  if (w.whole()) return mix_whole(w.type, w.data, g, mix, adds);
  Block copy = mix == 0 && !adds ? Block{} : Block::padded(w.data, w.bytes());
  mix_whole(w.type, copy.values, Block::padded(g, w.count * sizeof(float)).values, mix, adds);
  std::memcpy(w.data, copy.values, w.bytes());
}

class Simd final : public HostKernels {
  void capture_piece(const Buffer& piece, float* anchor) const override {
    for (std::int64_t block = 0; block < blocks_for(piece.count); ++block) {
      const Weights w(piece, block);
      float* const g = anchor + block * kBlockValues;
      if (w.whole()) {
        widen(w.type, w.data, g);
      } else {
        widen(w.type, Block::padded(w.data, w.bytes()).values, g);
      }
    }
  }

  void offer_chunk(const OfferTask& task, float feedback) const override {
    const Codes codes(task.codec, task.codes);
    const rules::Plan plan = rules::plan_for(task.codec, task.rate);
    std::int64_t block = 0;
    for (const Buffer& piece : task.weights) {
      for (std::int64_t in_piece = 0; in_piece < blocks_for(piece.count); ++in_piece, ++block) {
        const Weights w(piece, in_piece);
        const std::int64_t at = block * kBlockValues;
        const float* const g = &task.anchor[at];
        Block x;
        Bits largest = w.whole()
                           ? subtract(w.type, w.data, g, x.values)
                           : subtract(w.type, Block::padded(w.data, w.bytes()).values, g, x.values);
        if (!task.residual.empty() || !w.whole()) {
          if (!task.residual.empty()) feed_back(feedback, &task.residual[at], x.values);
          std::fill(x.values + w.count, std::end(x.values), 0.0F);
          largest = largest_by_lane<F32>(x.values);
        }
        encode(x.values, largest, codes, block, plan, g);
        if (!task.next_residual.empty()) {
          keep_residual(x.values, codes, block, &task.next_residual[at]);
        }
      }
    }
  }

  Digest adopt_chunk(const AdoptTask& task, float mix) const override {
    const Codes codes(task.codec, task.codes);
    Digest digest = 0;
    std::int64_t block = 0;
    for (const Buffer& piece : task.weights) {
      for (std::int64_t in_piece = 0; in_piece < blocks_for(piece.count); ++in_piece, ++block) {
        float* const g = &task.anchor[block * kBlockValues];
        if (!task.codes.empty()) advance(codes, block, g);
        digest += hash(g, task.first_block + block);
        if (piece.data != nullptr) mix_block({piece, in_piece}, g, mix);
      }
    }
    return digest;
  }

  void mix_run(const MixTask& task, float mix) const override {
    for (std::int64_t block = 0; block < blocks_for(task.weights.count); ++block) {
      mix_block({task.weights, block}, task.anchor + block * kBlockValues, mix, task.adds);
    }
  }

  Digest merge_chunk(const MergeTask& task) const override {
    std::vector<Codes<const std::byte>> offers;
    offers.reserve(task.offers.size());
    for (const MergeTask::Offer& offer : task.offers) offers.emplace_back(task.codec, offer.codes);
    const Codes update(task.update_codec(), task.update);
    const Codes<const std::byte> sent(update.codec(), task.update);
    const rules::Plan plan = rules::plan_for(update.codec(), task.rate);
    Digest digest = 0;
    for (std::int64_t block = 0; block < update.blocks(); ++block) {
      const std::int64_t at = block * kBlockValues;
      Block u{};
      for (std::size_t i = 0; i < offers.size(); ++i) {
        accumulate(task.offers[i].share, offers[i], block, u.values);
      }
      if (!task.momentum.empty()) {
        nesterov(task.lr, task.momentum_decay, &task.momentum[at], u.values);
      }
      if (!task.residual.empty()) feed_back(task.feedback, &task.residual[at], u.values);
      encode(u.values, largest_by_lane<F32>(u.values), update, block, plan, &task.anchor[at]);
      if (!task.residual.empty()) keep_residual(u.values, update, block, &task.residual[at]);
      advance(sent, block, &task.anchor[at]);
      digest += hash(&task.anchor[at], task.first_block + block);
    }
    return digest;
  }

  Digest digest_blocks(std::span<const float> anchor, std::int64_t first_block) const override {
    Digest digest = 0;
    for (std::int64_t block = 0; block < std::ssize(anchor) / kBlockValues; ++block) {
      digest += hash(&anchor[block * kBlockValues], first_block + block);
    }
    return digest;
  }

  std::uint32_t largest_magnitude(Codes<const std::byte> codes) const override {
    if (has_rule(codes.codec())) {
      std::uint32_t largest = 0;
      for (std::int64_t block = 0; block < codes.blocks(); ++block) {
        largest = std::max(largest, bound_of(codes.scale(block), largest_level(codes, block)));
      }
      return largest;
    }
    if (codes.levels() > 0) {
      Scale largest = 0;
      for (std::int64_t block = 0; block < codes.blocks(); ++block) {
        largest = std::max(largest, codes.scale(block));
      }
      return bound_of(largest, codes.levels());
    }
    Bits largest = Zero(kU32);
    for (std::int64_t block = 0; block < codes.blocks(); ++block) {
      const std::byte* const values = codes.values(block);
      largest = Max(largest, codes.codec() == Codec::fp32 ? largest_by_lane<F32>(values)
                                                          : largest_by_lane<Bf16>(values));
    }
    return largest_lane(largest);
  }
};

}  // namespace

const Kernels& kernels() {
  static const Simd simd;
  return simd;
}

}  // namespace farsync::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace farsync {

HWY_EXPORT(kernels);

const Kernels& simd_kernels() { return HWY_DYNAMIC_DISPATCH(kernels)(); }

}  // namespace farsync
#endif
