// The merge rules, on deltas small enough to work out by hand.
#include "compression/merge_rules.h"

#include "compression/merge_rules/direction.h"
#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

TEST_CASE("the direction merge is the mean direction times the mean length, tensor by tensor") {
  const struct {
    const char* name;
    float a[2], b[2], wanted[2];
  } tensors[] = {
      {"at right angles", {2, 0}, {0, 4}, {2.5F * 0.9486833F, 2.5F * 0.3162278F}},
      {"alike", {3, 4}, {6, 8}, {3.75, 5}},
      {"one is zero", {0, 0}, {0, -8}, {0, -2}},
      {"both are zero", {0, 0}, {0, 0}, {0, 0}},
      {"opposed", {1, 0}, {-101, 0}, {26, 0}},
      {"too large to square in fp32", {0x1p64F, 0}, {0x1p64F, 0}, {0x1p64F, 0}},
  };
  Chunk chunk{.blocks = std::ssize(tensors)};
  Floats a(chunk.padded_values()), b(a.size());
  for (const auto& tensor : tensors) {
    const std::int64_t offset = std::ssize(chunk.pieces) * kBlockValues;
    chunk.pieces.push_back({.count = 2, .offset = offset});
    std::ranges::copy(tensor.a, &a[offset]);
    std::ranges::copy(tensor.b, &b[offset]);
  }
  const MergeTask::Offer offers[] = {{std::as_bytes(std::span(a)), 0.75},
                                     {std::as_bytes(std::span(b)), 0.25}};
  const Floats d = merge_by_rule(MergeRule::direction, Codec::fp32, offers, chunk);
  for (std::size_t i = 0; i < std::size(tensors); ++i) {
    INFO(tensors[i].name);
    for (const int j : {0, 1})
      CHECK(d[i * kBlockValues + j] == doctest::Approx(tensors[i].wanted[j]));
  }
}

TEST_CASE("directions that cancel give no delta") {
  const float a[] = {0.1F, 0.7F}, b[] = {-0.3F, -2.1F};
  const merge_rules::Offer offers[] = {{a, 0.5}, {b, 0.5}};
  Floats d(2);
  merge_rules::direction(offers, d);
  CHECK(all_zero(d));
}

}  // namespace
}  // namespace farsync::test
