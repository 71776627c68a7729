// `entropy` and `topk` against what they promise, and their packing against any bytes.
#include <cmath>
#include <numeric>

#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

constexpr std::int64_t kBlocks = 512, kValues = kBlocks * kBlockValues;

double student(Random& random, int freedom) {
  double squares = 0;
  for (int i = 0; i < freedom; ++i) squares += std::pow(random.gaussian(), 2);
  return random.gaussian() / std::sqrt(squares / freedom);
}

// Gaussian, with a deviation that changes every so many values.
Floats uneven(std::int64_t run, double octaves) {
  Random random(2);
  Floats x = gaussian(kValues, 1e-3);
  double factor = 0;
  for (std::int64_t i = 0; i < kValues; ++i) {
    if (i % run == 0) factor = std::exp2(octaves * random.gaussian());
    x[i] *= static_cast<float>(factor);
  }
  return x;
}

std::map<std::string, Floats> deltas() {
  Random random(1);
  const auto sign = [&] { return random.below(2) != 0 ? 1 : -1; };
  return {{"Gaussian", gaussian(kValues, 1e-3)},
          {"Laplace", floats(kValues, [&] { return sign() * std::log(1 - random.uniform()); })},
          {"heavy tails", floats(kValues, [&] { return student(random, 3); })},
          {"uneven rows", uneven(64, 1)},
          {"uneven tensors", uneven(16 * kBlockValues, 10)}};
}

double packed_bits(Codec codec, const Bytes& codes) {
  const std::int64_t blocks = Codes(codec, std::span(codes)).blocks();
  const Payload packed = pack(codec, codes);
  CHECK(std::ranges::equal(unpack(codec, blocks, packed).bytes(), codes));
  return 8.0 * static_cast<double>(packed.size()) / static_cast<double>(blocks * kBlockValues);
}

// Of the levels and the scales, each by itself.
double entropy_of(const Bytes& bytes) {
  const Codes codes(Codec::entropy, std::span(bytes));
  std::vector<double> levels(1 << 8), scales(1 << 16);
  for (std::int64_t i = 0; i < kValues; ++i) ++levels[static_cast<int>(bytes[i])];
  for (std::int64_t block = 0; block < kBlocks; ++block) ++scales[codes.scale(block)];
  double bits = 0;
  for (const double count : levels) bits += count > 0 ? count * std::log2(kValues / count) : 0;
  for (const double count : scales) bits += count > 0 ? count * std::log2(kBlocks / count) : 0;
  return bits / kValues;
}

TEST_CASE("entropy meets its budget, in little more than its codes' entropy") {
  for (const auto& each : deltas()) {
    for (const double bits : {0.25, 0.3, 0.6, 0.8, 1.0, 1.25, 1.7, 2.2, 3.0, 3.5, 4.0}) {
      INFO(each.first, " at ", bits);
      const Bytes codes = encode(Codec::entropy, each.second, simd_kernels(), {.bits = bits});
      const double packed = packed_bits(Codec::entropy, codes);
      CHECK(std::abs(packed / bits - 1) < 0.05);
      CHECK(packed < 1.05 * entropy_of(codes));
    }
  }
}

TEST_CASE("entropy is a uniform quantiser, whose error falls by 6 dB with each further bit") {
  const Floats x = gaussian(kValues, 1);
  for (const double bits : {2, 3, 4}) {
    const Bytes bytes = encode(Codec::entropy, x, simd_kernels(), {.bits = bits});
    const Codes codes(Codec::entropy, std::span(bytes));
    const Floats decoded = decode(Codec::entropy, bytes);
    double squares = 0;
    int off = 0;
    for (std::int64_t i = 0; i < kValues; ++i) {
      const double error = std::abs(decoded[i] - x[i]);
      off += error > 0.5001 * arithmetic::step_of(codes.scale(i / kBlockValues));
      squares += error * error / kValues;
    }
    CHECK(off == 0);
    // πe/6 times Shannon's bound for what is sent, whose variance has the error's added to it.
    const double wanted = 1.423 * std::exp2(-2 * bits) * (1 + squares);
    CHECK(std::abs(squares / wanted - 1) < 0.05);
  }
}

TEST_CASE("entropy spends next to nothing on blocks of zeros, and its budget on other zeros") {
  Floats x = gaussian(kValues, 1);
  for (std::int64_t i = 0; i < kValues; ++i) x[i] = i / kBlockValues % 32 < 16 ? x[i] : 0;
  CHECK(std::abs(packed_bits(Codec::entropy, encode(Codec::entropy, x, {.bits = 2})) - 1) < 0.03);
  x = gaussian(kValues, 1);
  for (std::int64_t i = 0; i < kValues; i += 2) x[i] = 0;
  CHECK(std::abs(packed_bits(Codec::entropy, encode(Codec::entropy, x, {.bits = 1})) - 1) < 0.05);
}

TEST_CASE("entropy sends values that are all alike at their size, whatever its budget") {
  for (const double bits : {0.25, 1.0, 2.0, 2.5, 4.0}) {
    for (const float value : {1.0F, 0.3F, -1.99F}) {
      INFO(value, " at ", bits);
      const Bytes codes = encode(Codec::entropy, Floats(kBlockValues, value), {.bits = bits});
      CHECK(std::abs(decode(Codec::entropy, codes).back() / value - 1) <= 0.34);
    }
  }
}

TEST_CASE("topk keeps just the largest values, and the earlier of equal ones") {
  Random random(3);
  const Floats tied = floats(16 * kBlockValues, [&] { return 3.0 + random.below(3); });
  for (const Floats& x : {gaussian(16 * kBlockValues, 1), tied, Floats(kBlockValues, -2)}) {
    for (const int kept : {1, 8, 50}) {
      const Floats decoded =
          decode(Codec::topk, encode(Codec::topk, x, {.density = 1.0 * kept / kBlockValues}));
      int wrong = 0;
      for (std::size_t first = 0; first < x.size(); first += kBlockValues) {
        std::vector<std::size_t> order(kBlockValues);
        std::iota(order.begin(), order.end(), first);
        std::ranges::stable_sort(order, std::greater(), [&](auto i) { return std::abs(x[i]); });
        for (int place = 0; place < kBlockValues; ++place) {
          const float sent = decoded[order[place]], error = std::abs(sent - x[order[place]]);
          wrong += place < kept ? sent == 0 || error > std::abs(x[order[0]]) / 6 : sent != 0;
        }
      }
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("topk keeps its density, in about two bits a value and the entropy of its positions") {
  const Floats x = gaussian(kValues, 1);
  for (const double density : {kMinDensity, 0.01, 1.0 / 64, 1.0 / 32, 0.1}) {
    INFO(density);
    const Bytes codes = encode(Codec::topk, x, simd_kernels(), {.density = density});
    const auto zeros = static_cast<double>(std::ranges::count(decode(Codec::topk, codes), 0));
    CHECK(std::abs(kValues - zeros - density * kValues) < 2);
    const double positions = -density * std::log2(density) - (1 - density) * std::log2(1 - density);
    CHECK(packed_bits(Codec::topk, codes) < 1.03 * (positions + 2.2 * density) + 0.016);
  }
}

TEST_CASE("any levels come back as they were, under any scales") {
  Random random(4);
  for (int trial = 0; trial < 120; ++trial) {
    const std::int64_t blocks = trial % 30 == 0 ? 300 : random.below(6);
    const std::uint64_t spread = 1 << random.below(9), rarity = 1 << random.below(10);
    Bytes bytes(codes_size(Codec::entropy, blocks));
    const Codes codes(Codec::entropy, std::span(bytes));
    for (std::int64_t block = 0; block < blocks; ++block) {
      if (random.below(4) == 0) continue;
      codes.set_scale(block, random.bits() & (trial % 7 == 6 ? 0xffff : 0xffe0));
      for (int i = 0; i < kBlockValues; ++i) {
        const std::uint64_t range = random.below(rarity) == 0 ? spread : trial % 4 + 1;
        store_at<std::uint8_t>(codes.values(block), i, random.below(range) - range / 2);
      }
    }
    const Payload packed = pack(Codec::entropy, bytes);
    CHECK(packed.size() <= bytes.size() + kPackedHeaderBytes);
    CHECK(std::ranges::equal(unpack(Codec::entropy, blocks, packed).bytes(), bytes));
  }
}

TEST_CASE("damaged levels give an error that says so, or codes of the right size") {
  for (const double bits : {1, 4}) {
    const Bytes codes = encode(Codec::entropy, gaussian(3 * kBlockValues, 1), {.bits = bits});
    const std::string packed = text_of(pack(Codec::entropy, codes).bytes());
    const auto unpacked = [&](const std::string& bytes, std::int64_t blocks = 3) {
      return unpack(Codec::entropy, blocks, Payload::copy_of(std::as_bytes(std::span(bytes))));
    };
    for (std::size_t size = 0; size < packed.size(); ++size) {
      CHECK_ERROR(unpacked(packed.substr(0, size)), "cut short");
    }
    CHECK_ERROR(unpacked(packed + "xy"), "oversized: 2 bytes follow");
    CHECK_ERROR(unpacked(packed, 2), "a packed chunk is");
    CHECK_ERROR(unpacked(packed, 1024), "a packed chunk is");
    for (std::size_t bit = 0; bit < 8 * packed.size(); ++bit) {
      std::string damaged = packed;
      damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
      std::size_t size = 0;
      const std::string error = error_of([&] { size = unpacked(damaged).size(); });
      CHECK((size == codes.size() || error.starts_with("a packed chunk ")));
    }
  }
}

TEST_CASE("packed levels are as in the golden files, in short and long streams") {
  Random random(5);
  const Floats x = floats(300 * kBlockValues, [&] { return random.uniform() - random.uniform(); });
  const std::pair<const char*, Bytes> cases[] = {
      {"long", encode(Codec::entropy, x, {.bits = 0.25})},
      {"wide", encode(Codec::entropy, Floats(x.begin(), x.begin() + 2000), {.bits = 4})}};
  for (const auto& each : cases) {
    const std::string packed = text_of(pack(Codec::entropy, each.second).bytes());
    CHECK((golden(fmt::format("packed-entropy-{}-v1.bin", each.first), packed) == packed));
  }
}

}  // namespace
}  // namespace farsync::test
