// Packing and unpacking, and the files that pin the formats.
#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

Payload payload_of(std::string_view text) {
  return Payload::copy_of(std::as_bytes(std::span(text)));
}

// Made without the maths library, whose last bits differ between systems.
Floats golden_values() {
  Random random(7);
  Floats x = floats(5 * kBlockValues + 100, [&] { return random.uniform() - random.uniform(); });
  std::fill_n(x.begin() + kBlockValues, kBlockValues, 0.0F);
  std::fill_n(x.begin() + 2 * kBlockValues, kBlockValues, 1e-40F);
  x[3 * kBlockValues] = -3e38F;
  x[4 * kBlockValues + 1] = -kNan;
  return x;
}

TEST_CASE("codes and packed chunks are as in the golden files") {
  for (const Codec codec : kCodecs) {
    INFO(name_of(codec));
    const std::string codes = text_of(encode(codec, golden_values(), Rate{1, 1.0 / 32}));
    CHECK((golden(fmt::format("codes-{}-v1.bin", name_of(codec)), codes) == codes));

    // Another release of zstd may compress differently, but it must read these frames.
    const std::string packed = text_of(pack(codec, payload_of(codes).bytes()).bytes());
    const std::string stored = golden(fmt::format("packed-{}-v1.bin", name_of(codec)), packed);
    const std::size_t fixed = has_rule(codec) ? std::string::npos : kPackedHeaderBytes;
    CHECK((stored.substr(0, fixed) == packed.substr(0, fixed)));
    CHECK((text_of(unpack(codec, 6, payload_of(stored)).bytes()) == codes));
  }
  Random random(7);
  const Floats dense = floats(kBlockValues, [&] { return random.uniform(); });
  const std::string raw = text_of(pack(Codec::fp32, encode(Codec::fp32, dense)).bytes());
  CHECK((golden("packed-raw-v1.bin", raw) == raw));
}

TEST_CASE("digests are as in the golden file") {
  Floats anchor = golden_values();
  anchor.resize(6 * kBlockValues);
  std::string lines;
  for (const std::int64_t first_block : {0L, 1L, 1L << 32}) {
    lines += fmt::format("{} {}\n", first_block,
                         to_hex(reference_kernels().digest(anchor, first_block)));
  }
  CHECK(golden("digest-v1.txt", lines) == lines);
}

TEST_CASE("int4 pairs a block's halves, and keeps its scales after all the values") {
  Floats x(2 * kBlockValues);
  x[0] = 7, x[128] = -2, x[1] = 2.5, x[129] = 3.5, x[256] = -14;
  Bytes wanted(260);
  for (const auto& [at, byte] :
       {std::pair{0, 0xe7}, {1, 0x42}, {128, 0x09}, {257, 0x7f}, {259, 0x80}}) {
    wanted[at] = static_cast<std::byte>(byte);
  }
  CHECK(encode(Codec::int4, x) == wanted);
}

TEST_CASE("a chunk comes back as it was, in no more bits than its values call for") {
  const auto padded = [](std::int64_t blocks) {
    Floats x = gaussian(blocks * kBlockValues, 1);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = i % kBlockValues < 32 ? x[i] : 0;
    return x;
  };
  const struct {
    const char* name;
    Floats values;
    double most_bits[std::size(kCodecs)];
  } cases[] = {
      {"one block", gaussian(kBlockValues, 1), {32.1, 16.1, 8.2, 4.2, 2.1, 1.7}},
      {"50 blocks", gaussian(50 * kBlockValues, 1e-3), {32.01, 13, 7.7, 3.45, 1.05, 0.32}},
      {"1024 blocks", gaussian(1024 * kBlockValues, 1e-3), {32.01, 13, 7.7, 3.4, 1.02, 0.29}},
      {"zeros", Floats(64 * kBlockValues), {0.02, 0.02, 0.02, 0.02, 0.02, 0.02}},
      {"one value throughout",
       Floats(64 * kBlockValues, 0.1F),
       {0.02, 0.02, 0.02, 0.02, 0.04, 0.26}},
      {"one value in a block", {0.1F}, {1, 1, 1, 1, 1.5, 1.5}},
      {"mostly padding", padded(256), {4.5, 2.5, 1.5, 1, 1.05, 0.32}},
  };
  for (const auto& chunk : cases) {
    for (const Codec codec : kCodecs) {
      INFO(std::string(chunk.name), " in ", name_of(codec));
      const std::int64_t blocks = blocks_for(std::ssize(chunk.values));
      const Bytes codes = encode(codec, chunk.values, simd_kernels(), {.density = 1.0 / 32});
      const Payload packed = pack(codec, codes);
      CHECK(8.0 * packed.size() / (blocks * kBlockValues) <=
            chunk.most_bits[static_cast<int>(codec)]);
      CHECK(std::ranges::equal(unpack(codec, blocks, packed).bytes(), codes));
      CHECK(std::ranges::equal(pack(codec, codes).bytes(), packed.bytes()));
    }
  }
}

TEST_CASE("a dense fp32 chunk goes raw, and is unpacked without a copy") {
  const Payload packed = pack(Codec::fp32, encode(Codec::fp32, gaussian(50 * kBlockValues, 1)));
  CHECK(unpack(Codec::fp32, 50, packed).bytes().data() == &packed.bytes()[kPackedHeaderBytes]);
}

TEST_CASE("a wrong packed chunk fails with its cause") {
  const auto packed = [](Codec codec) {
    return text_of(pack(codec, encode(codec, gaussian(8 * kBlockValues, 1))).bytes());
  };
  const auto with = [](std::string bytes, std::size_t at, char byte) {
    return bytes.replace(at, 1, 1, byte);
  };
  const std::string zstd = packed(Codec::int4), raw = packed(Codec::fp32);
  const struct {
    std::string bytes;
    Codec codec;
    std::int64_t blocks;
    const char* cause;
  } cases[] = {
      {with(zstd, 0, 2), Codec::int4, 8,
       "format version 2, and this build of farsync reads version 1"},
      {zstd, Codec::int8, 8, "holds int4 codes, where int8 codes were expected"},
      {with(zstd, 1, 99), Codec::int4, 8, "damaged: no codec has the number 99"},
      {with(zstd, 2, 99), Codec::int4, 8, "damaged: no way of packing has the number 99"},
      {with(zstd, 3, 0), Codec::int4, 8, "damaged: zstd says"},
      {zstd + "xy", Codec::int4, 8, "oversized: 2 bytes follow its zstd frame"},
      {zstd, Codec::int4, 7, "oversized: it expands past the 910 bytes that 7 blocks of int4 take"},
      {zstd, Codec::int4, 9,
       "cut short: it holds 1040 bytes of codes, and 9 blocks of int4 take 1170"},
      {raw + "x", Codec::fp32, 8, "oversized: it holds 8193 bytes"},
      {raw.substr(0, 103), Codec::fp32, 8, "cut short: it holds 100 bytes"},
      {text_of(pack(Codec::int4, Bytes(13'000'000)).bytes()), Codec::int4, 8,
       "oversized: it expands"},
  };
  for (const auto& wrong : cases) {
    CHECK_ERROR(unpack(wrong.codec, wrong.blocks, payload_of(wrong.bytes)), wrong.cause);
  }
  for (std::size_t size = 0; size < zstd.size(); ++size) {
    CHECK_ERROR(unpack(Codec::int4, 8, payload_of(zstd.substr(0, size))), "cut short");
  }
}

TEST_CASE("any flipped bit gives an error or codes of the right size") {
  const Bytes codes = encode(Codec::int4, gaussian(3 * kBlockValues + 1, 1));
  const std::string packed = text_of(pack(Codec::int4, codes).bytes());
  for (std::size_t bit = 0; bit < 8 * packed.size(); ++bit) {
    std::string damaged = packed;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    std::size_t size = 0;
    const std::string error =
        error_of([&] { size = unpack(Codec::int4, 4, payload_of(damaged)).size(); });
    CHECK((size == codes.size() || error.starts_with("a packed chunk ")));
  }
}

}  // namespace
}  // namespace farsync::test
