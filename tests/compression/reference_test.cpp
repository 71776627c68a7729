// The reference kernels against the algorithm's formulas, worked in double precision.
#include <cmath>
#include <set>

#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

const Kernels& kernels() { return reference_kernels(); }

// Rounds to nearest, ties to even, in a binary type with these limits.
double round_to(double value, int precision, int least_exponent, int greatest_exponent) {
  if (value == 0 || std::isinf(value)) return value;
  const double unit = std::ldexp(1, std::max(std::ilogb(value), least_exponent) - precision + 1);
  const double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) < std::ldexp(1, greatest_exponent + 1) ? rounded : value * kInf;
}

double largest_of(std::span<const float> values) {
  double largest = 0;
  for (const float value : values) largest = std::max<double>(largest, std::abs(value));
  return largest;
}

// The most that a codec may be off, for `value` in a block whose largest magnitude is `largest`.
double error_bound(Codec codec, double value, double largest) {
  switch (codec) {
    case Codec::fp32: return 0;
    case Codec::bf16: return std::abs(value) / 256;
    case Codec::int8: return 0.5001 * largest / 127;
    case Codec::int4: return 0.5001 * largest / 7;
    default: return std::abs(value);  // No worse than zero. rules_test.cpp asks for more.
  }
}

// Counts the values that are further from `wanted(i)` than fp32's rounding of numbers near 1.
int count_off(const Floats& values, const std::function<double(std::size_t)>& wanted) {
  int off = 0;
  for (std::size_t i = 0; i < values.size(); ++i) off += !(std::abs(values[i] - wanted(i)) < 2e-6);
  return off;
}

TEST_CASE("bf16 and f16 round to nearest even around every value that they have") {
  using namespace arithmetic;
  struct Type {
    std::uint16_t (*narrow)(float);
    float (*widen)(std::uint16_t);
    int precision, least_exponent, greatest_exponent;
  };
  for (const Type type :
       {Type{to_bf16, from_bf16, 8, -126, 127}, Type{to_f16, from_f16, 11, -14, 15}}) {
    int wrong = 0;
    for (int bits = 0; bits < 0x10000; ++bits) {
      const float exact = type.widen(bits);
      if (std::isnan(exact)) {
        wrong += !std::isnan(type.widen(type.narrow(exact)));
        continue;
      }
      wrong += type.narrow(exact) != bits;
      if (std::isinf(exact)) continue;
      const int exponent = std::max(std::ilogb(exact), type.least_exponent);
      const float tie = exact + std::copysign(std::ldexp(1.0F, exponent - type.precision), exact);
      for (const float value : {std::nextafter(tie, -kInf), tie, std::nextafter(tie, kInf)}) {
        wrong += type.widen(type.narrow(value)) !=
                 round_to(value, type.precision, type.least_exponent, type.greatest_exponent);
      }
    }
    CHECK(wrong == 0);
  }
  CHECK(from_f16(0xc500) == -5);
  CHECK(from_f16(0x0001) == 0x1p-24F);
  CHECK(from_f16(0x7bff) == 65504);
  CHECK(from_f16(to_f16(kLargest)) == kInf);
  CHECK(from_bf16(0xc0a0) == -5);
}

TEST_CASE("a codec is off by at most half a step, and inspect gives the largest magnitude") {
  for (const Codec codec : kCodecs) {
    for (const double deviation : {1e-33, 1e-6, 1.0, 1e37}) {
      INFO(name_of(codec), " at ", deviation);
      const Floats x = gaussian(64 * kBlockValues, deviation);
      const Bytes codes = encode(codec, x);
      const Floats decoded = decode(codec, codes);
      int off = 0;
      for (std::size_t at = 0; at < x.size(); at += kBlockValues) {
        const double largest = largest_of(std::span(x).subspan(at, kBlockValues));
        for (std::size_t i = at; i < at + kBlockValues; ++i) {
          off += !(std::abs(double{decoded[i]} - x[i]) <= error_bound(codec, x[i], largest));
        }
      }
      CHECK(off == 0);
      CHECK(kernels().inspect(codec, codes) == largest_of(decoded));
    }
  }
}

TEST_CASE("a block's largest value gets the last level, under every scale") {
  using namespace arithmetic;
  for (const int levels : {7, 127}) {
    int wrong = 0;
    for (int scale = kLeastScale; scale < kNonFiniteScale; ++scale) {
      const float edge = std::min(step_of(scale) * static_cast<float>(levels), kLargest);
      for (const float largest : {std::nextafter(edge, 0.0F), edge}) {
        const Scale chosen = scale_for(bits_of(largest), levels);
        if (scale == kLeastScale && chosen == 0) continue;
        wrong += to_level(largest, 1 / step_of(chosen)) != levels;
        wrong += bound_of(chosen, levels) >= kInfinity;
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("zeros, denormals and one huge value decode finite, and zeros stay zeros") {
  for (const Codec codec : kCodecs) {
    for (const float value : {0.0F, 1e-45F, -1e-39F, 2e-38F, 1e36F, 3e38F, -3e38F}) {
      INFO(name_of(codec), " with ", value);
      Floats x(kBlockValues);
      x[77] = value;
      Floats decoded = decode(codec, encode(codec, x));
      const float precision = has_rule(codec) ? 8 : 256;
      CHECK(std::abs(decoded[77] - value) <= std::max(std::abs(value) / precision, 2e-38F));
      decoded[77] = 0;
      CHECK(all_zero(decoded));
      CHECK(std::isfinite(kernels().inspect(codec, encode(codec, Floats(kBlockValues, value)))));
    }
  }
}

TEST_CASE("a NaN or an infinity shows in inspect, wherever it is") {
  for (const Codec codec : kCodecs) {
    for (const float value : {kInf, -kInf, kNan, -kNan, arithmetic::float_of(0x7f80'0001)}) {
      for (const int at : {0, 255, 256, 599}) {
        Floats x = gaussian(600, 1);
        x[at] = value;
        CHECK(kernels().inspect(codec, encode(codec, x)) == kInf);
      }
    }
  }
}

TEST_CASE("inspect bounds what any bytes decode to") {
  Random random(1);
  for (const Codec codec : kCodecs) {
    int wrong = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      Bytes codes(codes_size(codec, 1));
      for (std::byte& byte : codes) byte = static_cast<std::byte>(random.bits());
      const float bound = kernels().inspect(codec, codes);
      for (const float value : decode(codec, codes))
        wrong += bound != kInf && !(std::abs(value) <= bound);
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("an untrained weight offers exactly zero, before and after an empty update") {
  for (const DType type : kWeightTypes) {
    Floats anchor = gaussian(4 * kBlockValues, 0.02);
    Bytes weights = bytes_of(anchor, type);
    Bytes codes(codes_size(Codec::fp32, 4));
    Digest digest = 0;
    const ChunkWeights pieces{buffer_of(weights, type)};
    const OfferTask offer{
        .codec = Codec::fp32, .weights = pieces, .anchor = anchor, .codes = codes};
    const AdoptTask adopt{.anchor = anchor, .weights = pieces, .digest = &digest};
    for (int round = 0; round < 2; ++round) {
      kernels().offer({&offer, 1}, 0).wait();
      CHECK(all_zero(decode(Codec::fp32, codes)));
      kernels().adopt({&adopt, 1}, 0.5F).wait();
    }
  }
}

TEST_CASE("an offer and its residual add up to w - g + beta e, and to zero in padding") {
  for (const Codec codec : kCodecs) {
    Floats first = gaussian(300, 1, 1), second = gaussian(1, 1, 2);
    const Floats g = gaussian(768, 1, 3), e = gaussian(768, 1, 4);
    Floats next(768);
    Bytes codes(codes_size(codec, 3));
    const OfferTask task{codec, {{first.data(), 300}, {second.data(), 1}}, g, e, next, codes};
    kernels().offer({&task, 1}, 0.25F).wait();
    const Floats sent = decode(codec, codes);
    CHECK(count_off(next, [&](std::size_t i) {
            if (i >= 300 && i != 512) return 0.0;
            return double{i < 300 ? first[i] : second[0]} - g[i] + 0.25 * e[i] - sent[i];
          }) == 0);
    CHECK(all_zero({sent.begin() + 300, sent.begin() + 512}));
  }
}

TEST_CASE("a merge follows the outer optimizer, and an adoption arrives at the same anchor") {
  for (const Codec codec : kCodecs) {
    for (const bool trained : {true, false}) {
      INFO(name_of(codec), ", trained: ", trained);
      const Bytes a = encode(codec, gaussian(512, 1, 1)), b = encode(codec, gaussian(512, 1, 2));
      const Floats g = gaussian(512, 1, 3), m = gaussian(512, 1, 4), o = gaussian(512, 1, 5);
      Floats new_g = g, new_m = trained ? m : Floats(), new_o = o;
      Bytes update(a.size());
      const MergeTask::Offer offers[] = {{a, 0.75F}, {b, 0.25F}};
      const Digest merged =
          kernels().merge({codec, offers, 0.7F, 0.6F, 0.5F, new_m, new_o, new_g, 9, update});

      const Floats qa = decode(codec, a), qb = decode(codec, b), v = decode(codec, update);
      const auto d = [&](std::size_t i) { return 0.75 * qa[i] + 0.25 * qb[i]; };
      const auto momentum = [&](std::size_t i) { return 0.6 * m[i] + d(i); };
      CHECK(count_off(new_m, momentum) == 0);
      CHECK(count_off(new_o, [&](std::size_t i) {
              return (trained ? 0.7 * (d(i) + 0.6 * momentum(i)) : d(i)) + 0.5 * o[i] - v[i];
            }) == 0);
      CHECK(largest_of(new_o) <= 1.01 * error_bound(codec, largest_of(v), largest_of(v)));
      CHECK(count_off(new_g, [&](std::size_t i) { return double{g[i]} + v[i]; }) == 0);
      CHECK(merged == kernels().digest(new_g, 9));

      const Floats w = gaussian(200, 1, 6);
      Floats region_g = g, new_w = w;
      Digest adopted = 1;
      const AdoptTask task{codec,   update, region_g, 9, {{nullptr, 7}, {new_w.data(), 200}},
                           &adopted};
      kernels().adopt({&task, 1}, 0.3F).wait();
      CHECK(region_g == new_g);
      CHECK(adopted == merged);
      CHECK(count_off(new_w, [&](std::size_t i) { return 0.7 * new_g[256 + i] + 0.3 * w[i]; }) ==
            0);
    }
  }
}

TEST_CASE("momentum that nothing feeds decays to zero, and does not stay denormal") {
  const Bytes zeros = encode(Codec::int4, Floats(kBlockValues));
  const MergeTask::Offer offers[] = {{zeros, 1}};
  Floats m = gaussian(kBlockValues, 1), g(kBlockValues);
  Bytes update(zeros.size());
  for (int round = 0; round < 400; ++round) {
    kernels().merge({Codec::int4, offers, 0.7F, 0.7F, 0, m, {}, g, 0, update});
  }
  CHECK(all_zero(m));
}

TEST_CASE("a mix of zero overwrites weights that are not finite") {
  const Floats g = gaussian(10, 1);
  Floats w(10, kNan);
  const MixTask task{{w.data(), 10}, g.data()};
  kernels().mix({&task, 1}, 0).wait();
  CHECK(w == g);
}

TEST_CASE("a region that keeps its work adds the update to its weights, whatever the mix") {
  const Floats update = {0.5F, -2};
  Floats w = {1, 8};
  const MixTask task{{w.data(), 2}, update.data(), true};
  kernels().mix({&task, 1}, 0).wait();
  CHECK(w == Floats{1.5F, 6});
}

TEST_CASE("the digest shows any changed bit, swap, or pair of flipped signs") {
  const Floats anchor = gaussian(2 * kBlockValues, 1);
  std::set<Digest> seen{kernels().digest(anchor, 0)};
  int repeated = 0;
  const auto change = [&](const std::function<void(Floats&)>& edit) {
    Floats changed = anchor;
    edit(changed);
    repeated += !seen.insert(kernels().digest(changed, 0)).second;
  };
  for (int i = 0; i < 512; ++i) {
    for (int bit = 0; bit < 32; ++bit) {
      change(
          [&](Floats& g) { g[i] = arithmetic::float_of(arithmetic::bits_of(g[i]) ^ 1U << bit); });
    }
    for (const int distance : {1, 2, 8, 128, 256}) {
      if (i + distance >= 512) continue;
      change([&](Floats& g) { std::swap(g[i], g[i + distance]); });
      change([&](Floats& g) { g[i] *= -1, g[i + distance] *= -1; });
    }
  }
  change([](Floats& g) { std::rotate(g.begin(), g.begin() + kBlockValues, g.end()); });
  CHECK(repeated == 0);

  std::set<std::uint32_t> keys{0};
  for (int i = 0; i < kBlockValues; ++i) keys.insert(arithmetic::value_key(i));
  CHECK(keys.size() == kBlockValues + 1);
}

TEST_CASE("the digests of parts add up, and depend on where the parts are") {
  const Floats anchor = gaussian(3 * kBlockValues, 1);
  const std::span all(anchor);
  const std::int64_t far = std::int64_t{1} << 32;
  CHECK(kernels().digest(all, far) ==
        kernels().digest(all.first(256), far) + kernels().digest(all.subspan(256), far + 1));
  CHECK(kernels().digest(all, far) != kernels().digest(all, 0));
}

TEST_CASE("a task whose parts do not fit fails, saying which") {
  Floats anchor(512), other(256);
  Bytes codes(codes_size(Codec::int4, 2));
  const auto offer = [&](const Buffer& weights, Codec codec, std::span<float> residual) {
    const OfferTask task{codec, {weights}, anchor, residual, residual, codes};
    kernels().offer({&task, 1}, 1).wait();
  };
  const Buffer weights{anchor.data(), 512};
  CHECK_ERROR(offer({other.data(), 256}, Codec::int4, {}), "takes 2 blocks of weights, not 1");
  CHECK_ERROR(offer({other.data(), 512, DType::i8}, Codec::int4, {}), "use f32, bf16 or f16");
  CHECK_ERROR(offer({nullptr, 512}, Codec::int4, {}), "512 weights has no memory");
  CHECK_ERROR(offer(weights, Codec::int8, {}), "takes 516 bytes of codes, not 260");
  CHECK_ERROR(offer(weights, Codec::int4, other), "takes 512 values of residual, not 256");
  CHECK_ERROR(kernels().merge({.codec = Codec::int4, .anchor = anchor}), "at least one offer");
  CHECK_ERROR(kernels().digest(Floats(100), 0), "100 values is not whole blocks");
  CHECK_ERROR(kernels().inspect(Codec::int8, codes), "260 bytes are not whole blocks of int8");
  CHECK_ERROR(decode_block(Codec::int4, codes, 2, other), "has no block 2");
}

}  // namespace
}  // namespace farsync::test
