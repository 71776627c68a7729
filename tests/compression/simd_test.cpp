// Every instruction set that this CPU has gives the reference's bits, in any floating-point mode.
#include <hwy/targets.h>
#include <rapidcheck.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>
#include <cmath>
#include <deque>
#include <map>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

std::map<std::string, const Kernels*> kernels_by_target() {
  std::map<std::string, const Kernels*> kernels;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& other : kernels) REQUIRE(other.second != &simd_kernels());
    kernels[hwy::TargetName(target)] = &simd_kernels();
  }
  hwy::SetSupportedTargetsForTest(0);
  return kernels;
}

// A copy of some bytes that ends `slack` bytes before a page that cannot be touched.
class Fenced {
 public:
  Fenced(std::span<const std::byte> bytes, std::size_t slack) {
    const std::size_t page = getpagesize();
    const std::size_t open = (bytes.size() + slack + page - 1) / page * page;
    void* const start = mmap(nullptr, open + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mprotect(start, open, PROT_READ | PROT_WRITE) == 0);
    mapping_ = {static_cast<std::byte*>(start), open + page};
    bytes_ = mapping_.subspan(open - slack - bytes.size(), bytes.size());
    std::ranges::copy(bytes, bytes_.begin());
  }
  ~Fenced() { munmap(mapping_.data(), mapping_.size()); }
  Fenced(const Fenced&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_, bytes_;
};

// The inputs of one round on one chunk.
struct Round {
  Round(Codec codec, const std::vector<std::int64_t>& counts, const std::string& values,
        std::uint64_t seed)
      : codec(codec) {
    Random random(seed);
    const auto next = [&, &draw = kHardValues.at(values)] { return draw(random); };
    for (const std::int64_t count : counts) {
      const DType type = kWeightTypes[random.below(3)];
      pieces.emplace_back(type, bytes_of(floats(count, next), type));
      blocks += blocks_for(count);
    }
    const std::int64_t size = blocks * kBlockValues;
    anchor = random.below(4) == 0 ? Floats(size) : floats(size, next);
    if (random.below(2) == 0) residual = floats(size, next);
    if (random.below(4) != 0) momentum = floats(size, next);
    mix = random.below(3) == 0 ? 0 : static_cast<float>(random.uniform());
    slack = random.below(2) * random.below(64);
    first_block = static_cast<std::int64_t>(random.bits() >> 30);
    rate = any_rate(random);
    codec_down = kCodecs[random.below(std::size(kCodecs))];
    other_offer = encode(codec, floats(size, next));
    for (std::size_t i = 0; i < other_offer.size(); ++i)
      noise.push_back(static_cast<std::byte>(random.bits()));
  }

  Codec codec, codec_down;
  Rate rate;
  std::vector<std::pair<DType, Bytes>> pieces;
  std::int64_t blocks = 0, first_block;
  Floats anchor, residual, momentum;
  float mix;
  std::size_t slack;  // Takes weights and codes out of alignment.
  Bytes other_offer, noise;
};

using Outputs = std::map<std::string, std::string>;

Outputs play(const Kernels& kernels, const Round& round) {
  Outputs outputs;
  std::deque<Fenced> memory;
  const auto fenced = [&](const Bytes& bytes) {
    return memory.emplace_back(bytes, round.slack).bytes();
  };
  ChunkWeights weights;
  for (const auto& [type, bytes] : round.pieces) weights.push_back(buffer_of(fenced(bytes), type));
  const auto record_weights = [&](const std::string& name) {
    for (const Buffer& piece : weights) outputs[name] += text_of_floats(captured(piece, kernels));
  };
  record_weights("captured");

  const std::span codes = fenced(round.noise);
  const std::span update = fenced(Bytes(codes_size(round.codec_down, round.blocks), std::byte{1}));
  Floats residual(round.residual.size());
  const OfferTask offer{round.codec, weights, round.anchor, round.residual,
                        residual,    codes,   round.rate};
  kernels.offer({&offer, 1}, 0.3F).wait();
  outputs["codes"] = text_of(codes);
  outputs["e"] = text_of_floats(residual);
  outputs["inspected"] = text_of_floats(
      {kernels.inspect(round.codec, codes), kernels.inspect(round.codec, round.noise)});

  Floats anchor = round.anchor, momentum = round.momentum;
  const MergeTask::Offer offers[] = {{codes, 0.3F}, {round.other_offer, 0.6F}, {codes, 0.1F}};
  const Digest merged =
      kernels.merge({round.codec, offers, 0.7F, 0.9F, 0.3F, momentum, residual, anchor,
                     round.first_block, update, round.codec_down, round.rate});
  outputs["update"] = text_of(update);
  outputs["m, o, g"] = text_of_floats(momentum) + text_of_floats(residual) + text_of_floats(anchor);
  outputs["digest"] = to_hex(kernels.digest(round.anchor, round.first_block));
  if (merged != kernels.digest(anchor, round.first_block)) FAIL("a merge gave another digest");

  for (const auto& adopted : {std::span<const std::byte>(update), {}, {round.noise}}) {
    anchor = round.anchor;
    Digest digest = 0;
    const Codec codec = adopted.data() == update.data() ? round.codec_down : round.codec;
    const AdoptTask adopt{codec, adopted, anchor, round.first_block, weights, &digest};
    kernels.adopt({&adopt, 1}, round.mix).wait();
    outputs["adopted g"] += text_of_floats(anchor);
    record_weights("adopted w");
    if (digest != kernels.digest(anchor, round.first_block))
      FAIL("an adoption gave another digest");

    const std::span first = std::as_bytes(std::span(round.anchor).first(weights[0].count));
    const Fenced run(first, 0);
    const MixTask mix{weights[0], reinterpret_cast<const float*>(run.bytes().data())};
    kernels.mix({&mix, 1}, round.mix).wait();
    record_weights("mixed w");
    const MixTask add{mix.weights, mix.anchor, true};
    kernels.mix({&add, 1}, round.mix).wait();
    record_weights("w with an update added");

    // Weights start afresh, or the NaNs of one adoption would hide the faults of the next.
    for (std::size_t i = 0; i < weights.size(); ++i) {
      std::ranges::copy(round.pieces[i].second, static_cast<std::byte*>(weights[i].data));
    }
  }
  return outputs;
}

// The names of the outputs that are not as wanted.
std::string differences(const Outputs& seen, const Outputs& wanted) {
  std::string names;
  for (const auto& [name, bytes] : wanted) names += seen.at(name) == bytes ? "" : name + "; ";
  return names;
}

TEST_CASE("every instruction set gives the reference's bits on any chunk") {
  const auto targets = kernels_by_target();
  CHECK(rc::check([&](std::uint64_t seed) {
    const auto count = rc::gen::resize(100, rc::gen::inRange<std::int64_t>(1, 1100));
    const auto counts =
        *rc::gen::container<std::vector<std::int64_t>>(*rc::gen::inRange(1, 6), count);
    const Round round(kCodecs[seed % std::size(kCodecs)], counts,
                      std::next(kHardValues.begin(), Random(seed).below(kHardValues.size()))->first,
                      seed);
    const Outputs wanted = play(reference_kernels(), round);
    for (const auto& target : targets) {
      RC_LOG() << target.first << '\n';
      RC_ASSERT(differences(play(*target.second, round), wanted).empty());
    }
  }));
}

TEST_CASE("every kind of value gives the same bits in any mode, which the caller gets back") {
  const std::map<std::string, std::function<void()>> modes = {
      {"standard", [] {}},
      {"upward", [] { std::fesetround(FE_UPWARD); }},
      {"toward zero", [] { std::fesetround(FE_TOWARDZERO); }},
#ifdef __SSE__
      {"FTZ and DAZ", [] { _mm_setcsr(_mm_getcsr() | 0x8040); }},
#endif
  };
  const auto fingerprint = [] {
    const volatile float tiny = 1e-40F, one = 1;
    return text_of_floats({tiny * one, one / 3, -one / 3});
  };
  auto targets = kernels_by_target();
  targets["reference"] = &reference_kernels();
  std::uint64_t seed = 0;
  for (const Codec codec : kCodecs) {
    for (const auto& values : kHardValues) {
      const Round round(codec, {257, 1, 0, 512, 255, 129, 300}, values.first, ++seed);
      const Outputs wanted = play(reference_kernels(), round);
      for (const auto& target : targets) {
        for (const auto& mode : modes) {
          mode.second();
          const std::string before = fingerprint();
          const Outputs seen = play(*target.second, round);
          const std::string after = fingerprint();
          std::fesetenv(FE_DFL_ENV);
          INFO(target.first, ", ", name_of(codec), ", ", values.first, ", ", mode.first);
          CHECK(differences(seen, wanted) == "");
          CHECK(after == before);
        }
      }
    }
  }
}

TEST_CASE("every instruction set converts every bf16 and f16 value, and those between, alike") {
  for (const DType type : {DType::bf16, DType::f16}) {
    Bytes all(0x20000);
    for (int bits = 0; bits < 0x10000; ++bits) store_at<std::uint16_t>(all.data(), bits, bits);
    const Floats exact = captured(buffer_of(all, type));
    Floats around = exact;
    for (int bits = 1; bits < 0x10000; ++bits) {
      const float tie = exact[bits - 1] / 2 + exact[bits] / 2;
      around.insert(around.end(), {std::nextafter(tie, -kInf), tie, std::nextafter(tie, kInf)});
    }
    const Bytes wanted = bytes_of(around, type);
    for (const auto& target : kernels_by_target()) {
      INFO(target.first, ", ", name_of(type));
      CHECK((text_of_floats(captured(buffer_of(all, type), *target.second)) ==
             text_of_floats(exact)));
      CHECK((bytes_of(around, type, *target.second) == wanted));
    }
  }
}

}  // namespace
}  // namespace farsync::test
