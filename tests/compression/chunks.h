// Values, weights and codes for the kernels to work on.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "compression/codec.h"
#include "compression/codes.h"
#include "compression/kernels.h"
#include "core/random.h"

namespace farsync::test {

using Floats = std::vector<float>;
using Bytes = std::vector<std::byte>;

inline constexpr DType kWeightTypes[] = {DType::f32, DType::bf16, DType::f16};
inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLargest = std::numeric_limits<float>::max();

inline Floats floats(std::int64_t count, const std::function<double()>& next) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(next());
  return values;
}

inline Floats gaussian(std::int64_t count, double deviation, std::uint64_t seed = 1) {
  Random random(seed);
  return floats(count, [&] { return deviation * random.gaussian(); });
}

inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline const std::map<std::string, std::function<double(Random&)>> kHardValues = {
    {"ordinary", [](Random& r) { return 0.02 * r.gaussian(); }},
    {"zeros", [](Random& r) { return r.below(2) != 0 ? 0.0 : -0.0; }},
    {"denormals", [](Random& r) { return 1e-39 * r.gaussian(); }},
    {"the least steps", [](Random& r) { return 1e-37 * r.gaussian(); }},
    {"f16 denormals", [](Random& r) { return 0x1p-25 * static_cast<double>(r.below(4096)); }},
    {"the edge of f16", [](Random& r) { return 65500 + static_cast<double>(r.below(40)); }},
    {"ties", [](Random& r) { return 0.5 * static_cast<double>(r.below(29)) - 7; }},
    {"a few huge", [](Random& r) { return r.below(300) == 0 ? 3e38 : r.gaussian(); }},
    {"a few infinite", [](Random& r) { return r.below(300) == 0 ? -kInf : r.gaussian(); }},
    {"the least steps of a rule", [](Random& r) { return 1.2e-36 * r.gaussian(); }},
    {"the largest", [](Random& r) { return kLargest * (1 - 0.2 * r.uniform()); }},
    {"any bits", [](Random& r) { return arithmetic::float_of(r.bits()); }},
};

// Which NaN an operation gives is up to the processor, so all count as one.
inline std::string text_of_floats(const Floats& values) {
  std::vector<std::uint32_t> bits;
  for (const float value : values) bits.push_back(arithmetic::to_fp32(value));
  return text_of(std::as_bytes(std::span(bits)));
}

// `values` as weights of some type.
inline Bytes bytes_of(const Floats& values, DType type,
                      const Kernels& kernels = reference_kernels()) {
  Bytes bytes(values.size() * size_of(type));
  const MixTask task{{bytes.data(), std::ssize(values), type}, values.data()};
  kernels.mix({&task, 1}, 0).wait();
  return bytes;
}

inline Buffer buffer_of(std::span<std::byte> bytes, DType type) {
  return {bytes.data(), static_cast<std::int64_t>(bytes.size() / size_of(type)), type};
}

// Weights as an anchor, padding included.
inline Floats captured(const Buffer& weights, const Kernels& kernels = reference_kernels()) {
  Floats anchor(blocks_for(weights.count) * kBlockValues, kNan);
  const CaptureTask task{{weights}, anchor};
  kernels.capture({&task, 1}).wait();
  return anchor;
}

// The codes of x, from an offer against an anchor of zeros.
inline Bytes encode(Codec codec, Floats x, const Kernels& kernels = reference_kernels(),
                    const Rate& rate = {}) {
  const std::int64_t blocks = blocks_for(std::ssize(x));
  const Floats anchor(blocks * kBlockValues);
  Bytes codes(codes_size(codec, blocks));
  const OfferTask task{.codec = codec,
                       .weights = {{x.data(), std::ssize(x)}},
                       .anchor = anchor,
                       .codes = codes,
                       .rate = rate};
  kernels.offer({&task, 1}, 0).wait();
  return codes;
}

inline Bytes encode(Codec codec, const Floats& x, const Rate& rate) {
  return encode(codec, x, reference_kernels(), rate);
}

inline Rate any_rate(Random& random) {
  return {kMinBits + (kMaxBits - kMinBits) * random.uniform(),
          1.0 / static_cast<double>(1 + random.below(1 << random.below(9)))};
}

inline Floats decode(Codec codec, std::span<const std::byte> codes) {
  const std::int64_t blocks = Codes(codec, codes).blocks();
  Floats values(blocks * kBlockValues);
  for (std::int64_t block = 0; block < blocks; ++block) {
    decode_block(codec, codes, block,
                 std::span(values).subspan(block * kBlockValues, kBlockValues));
  }
  return values;
}

inline bool all_zero(const Floats& values) {
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

}  // namespace farsync::test
