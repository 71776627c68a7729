// A rank's passes, as programs for one warp (device/cuda/launch.h). kernels.h has their formulas.
//
// One launch works through a table of pieces, each a run of one tensor. A warp finds its piece in
// the table, and takes up to 16 of its blocks, one after another. Warps share nothing, so there is
// no shared memory and no barrier.
#pragma once

#include <cstdint>

#include "compression/cuda/block.h"
#include "compression/cuda/survey.h"

namespace farsync::cuda {

// Enough to pay for the search, and few enough that the last warps end soon after the rest.
inline constexpr int kBlocksInWarp = 16;

constexpr std::int64_t warps_for(std::int64_t values) {
  return (blocks_for(values) + kBlocksInWarp - 1) / kBlocksInWarp;
}

// Places within a piece are 32-bit, which saves registers and half the work on each address.
inline constexpr std::int64_t kMaxPieceValues = std::int64_t{1} << 30;

struct Weights {
  void* data;
  int count;
  DType type;

  FARSYNC_DEVICE WeightBlock block(int index) const {
    const int first = index * kBlockValues, left = count - first;
    return {data, type, first, left < kBlockValues ? left : int{kBlockValues}};
  }
};

// A pass has a Piece with its `weights`, and an operator that takes some blocks of one.
template <class Pass>
struct TableProgram {
  Pass pass;
  const Pass::Piece* pieces;        // None is empty.
  const std::int64_t* first_warps;  // Of each piece.
  int piece_count;
  std::int64_t warps;

  template <class Warp>
  FARSYNC_DEVICE void run(const Warp& warp) const {
    const std::int64_t index = warp.index();
    if (index >= warps) return;
    int found = 0;
    for (int end = piece_count; end - found > 1;) {
      const int middle = found + (end - found) / 2;
      (warp.load(first_warps + middle) <= index ? found : end) = middle;
    }
    const typename Pass::Piece piece = warp.load(pieces + found);
    const int begin = (index - warp.load(first_warps + found)) * kBlocksInWarp;
    const int blocks = blocks_for(piece.weights.count);
    pass(warp, piece, begin, begin + kBlocksInWarp < blocks ? begin + kBlocksInWarp : blocks);
  }
};

// g + α·(w − g), where w was not read if α = 0.
FARSYNC_DEVICE Values mixed(const Values& g, const Values& w, float mix) {
  Values result;
  FARSYNC_EACH(i, kLaneValues) {
    result.at[i] = mix == 0 ? g.at[i] : g.at[i] + mix * (w.at[i] - g.at[i]);
  }
  return result;
}

// A warp adds 32 bits in one instruction. The low ones go in two halves, to keep their carries.
template <class Warp>
FARSYNC_DEVICE std::uint64_t sum_of_lanes(const Warp& warp, std::uint64_t own) {
  const std::uint64_t low = warp.sum(own & 0xffff);
  const std::uint64_t middle = warp.sum(own >> 16 & 0xffff);
  const std::uint64_t high = warp.sum(own >> 32);
  return low + (middle << 16) + (high << 32);
}

struct Capture {
  struct Piece {
    Weights weights;
    float* anchor;
  };

  template <class Warp>
  FARSYNC_DEVICE void operator()(const Warp& warp, const Piece& piece, int begin, int end) const {
    for (int block = begin; block < end; ++block) {
      const Values w = piece.weights.block(block).read(warp);
      Fp32::narrow(w).store(warp, piece.anchor + block * kBlockValues);
    }
  }
};

struct Offer {
  struct Piece {
    Weights weights;
    const float* anchor;
    const float* residual;  // Either may be null.
    float* next_residual;
    CodesAt codes;
    Codec codec;
    int first_block;  // In the chunk.
    rules::Plan plan;
  };

  float feedback;

  template <class Warp>
  FARSYNC_DEVICE void operator()(const Warp& warp, const Piece& piece, int begin, int end) const {
    for (int block = begin; block < end; ++block) {
      Values x = delta(warp, piece, block);
      const auto send = [&](const auto& coded) {
        coded.store(warp, piece.codes, block);
        if (piece.next_residual == nullptr) return;
        const Values sent = coded.decode();
        FARSYNC_EACH(i, kLaneValues) x.at[i] -= sent.at[i];
        Fp32::narrow(x).store(warp, piece.next_residual + block * kBlockValues);
      };
      if (has_rule(piece.codec)) {
        send(encode_by_rule(warp, piece.codec, piece.plan, x, piece.first_block + block));
      } else {
        with_codec(piece.codec, [&](auto codec) { send(codec.encode(warp, x)); });
      }
    }
  }

  template <class Warp>
  FARSYNC_DEVICE Values delta(const Warp& warp, const Piece& piece, int block) const {
    const int at = block * kBlockValues;
    const WeightBlock weights = piece.weights.block(block);
    const Values anchor = Fp32::widen(Raw<32>::load(warp, piece.anchor + at));
    Values e{};
    if (piece.residual != nullptr) e = Fp32::widen(Raw<32>::load(warp, piece.residual + at));
    Values x = weights.read(warp);

    const Values g = weights.rounded(anchor);
    FARSYNC_EACH(i, kLaneValues) {
      x.at[i] -= g.at[i];
      if (piece.residual != nullptr) x.at[i] += feedback * e.at[i];
      if (place_of(warp.lane(), i) >= weights.count) x.at[i] = 0;
    }
    return x;
  }
};

// With neither codes nor weights, it only takes the anchor's digest.
struct Adopt {
  struct Piece {
    Weights weights;  // Not mixed if `data` is null.
    float* anchor;
    CodesAt codes;  // Null for an empty update.
    Codec codec;
    std::int64_t first_block;
    Digest* digest;  // Added to.
  };

  float mix;

  template <class Warp>
  FARSYNC_DEVICE void operator()(const Warp& warp, const Piece& piece, int begin, int end) const {
    std::uint32_t keys[kLaneValues];
    FARSYNC_EACH(i, kLaneValues) keys[i] = arithmetic::value_key(place_of(warp.lane(), i));

    Digest digest = 0;
    with_codec(piece.codec, [&](auto codec) {
      for (int block = begin; block < end; ++block) {
        const Values g = update<decltype(codec)>(warp, piece, block);
        std::uint64_t sum = 0;
        FARSYNC_EACH(i, kLaneValues) sum += std::uint64_t{arithmetic::bits_of(g.at[i])} * keys[i];
        digest += arithmetic::block_hash(sum_of_lanes(warp, sum), piece.first_block + block);
      }
    });
    if (warp.lane() == 0) warp.atomic_add(piece.digest, digest);
  }

  // Returns the new anchor.
  template <class Update, class Warp>
  FARSYNC_DEVICE Values update(const Warp& warp, const Piece& piece, int block) const {
    float* const anchor = piece.anchor + block * kBlockValues;
    const WeightBlock weights = piece.weights.block(block);
    const bool has_codes = piece.codes.values != nullptr, has_weights = weights.piece != nullptr;

    Values g = Fp32::widen(Raw<32>::load(warp, anchor));
    Update coded{};
    if (has_codes) coded = Update::load(warp, piece.codes, block);
    Values w{};
    if (has_weights && mix != 0) w = weights.read(warp);

    if (has_codes) {
      const Values change = coded.decode();
      FARSYNC_EACH(i, kLaneValues) g.at[i] += change.at[i];
      Fp32::narrow(g).store(warp, anchor);
    }
    if (has_weights) weights.write(warp, mixed(g, w, mix));
    return g;
  }
};

struct Mix {
  struct Piece {
    Weights weights;
    const float* anchor;  // As many values as the weights, and aligned only as a float is.
    bool adds;
  };

  float mix;

  template <class Warp>
  FARSYNC_DEVICE void operator()(const Warp& warp, const Piece& piece, int begin, int end) const {
    for (int block = begin; block < end; ++block) {
      const WeightBlock weights = piece.weights.block(block);
      const Values g =
          Fp32::widen(Raw<32>::load(warp, piece.anchor + weights.first, weights.count));
      Values w{};
      if (mix != 0 || piece.adds) w = weights.read(warp);
      if (piece.adds) {
        FARSYNC_EACH(i, kLaneValues) { w.at[i] = w.at[i] + g.at[i]; }
      }
      weights.write(warp, piece.adds ? w : mixed(g, w, mix));
    }
  }
};

}  // namespace farsync::cuda
