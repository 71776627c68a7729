#include <sys/mman.h>

#include <numeric>

#include "core/random.h"
#include "region_agent/collectives/ucx.h"
#include "region_agent/mover.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

TEST_CASE("a window reads and writes any run of any slice, in any order of axes") {
  Random random(1);
  const auto below = [&](std::int64_t bound) {
    return static_cast<std::int64_t>(random.below(bound));
  };
  for (int attempt = 0; attempt < 500; ++attempt) {
    Shape shape(below(4));
    Slice slice{shape, shape};
    for (std::size_t d = 0; d < shape.size(); ++d) {
      shape[d] = 1 + below(5);
      slice.offset[d] = below(shape[d]);
      slice.shape[d] = 1 + below(shape[d] - slice.offset[d]);
    }
    const Shape strides = row_major_strides(shape);
    std::vector<std::int32_t> tensor(count_of(shape)), inside;
    std::iota(tensor.begin(), tensor.end(), 0);
    for (const std::int32_t index : tensor) {
      REQUIRE(slice.values_before(index, shape) == std::ssize(inside));
      Slice point{shape, Shape(shape.size(), 1)};
      for (std::size_t d = 0; d < shape.size(); ++d)
        point.offset[d] = index / strides[d] % shape[d];
      if (slice.overlaps(point)) inside.push_back(index);
    }

    const std::int64_t begin = below(std::ssize(inside)),
                       count = 1 + below(std::ssize(inside) - begin);
    const Window window({tensor.data(), 0, DType::i32}, inside[0], slice.shape, strides, begin,
                        count);
    std::vector<std::int32_t> packed(count);
    window.read({packed.data(), count, DType::i32});
    REQUIRE(packed == std::vector(&inside[begin], &inside[begin] + count));
    if (window.direct()) REQUIRE(packed.back() - packed.front() == count - 1);

    std::vector<std::int32_t> blank(count, -1), expected = tensor;
    for (const std::int32_t index : packed) expected[index] = -1;
    window.write({blank.data(), count, DType::i32});
    REQUIRE(tensor == expected);
  }
}

TEST_CASE("ranks' plans agree, and no wave is larger than its buffer") {
  constexpr int kRanks = 6;
  constexpr std::size_t kWave = 300'000;
  const Layout layout({{"replicated", {90'000}}, {"split", {400, 900}}}, 1);
  const Sharding sharding = {
      {{{{0}, {90'000}}, {0, 1, 2, 3, 4, 5}}},
      {{{{0, 0}, {400, 300}}, {0, 2, 4}}, {{{0, 300}, {400, 600}}, {1, 3, 5}}}};
  std::vector<std::vector<Wave>> plans(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    plans[rank] =
        plan_transfers(layout, layout.chunks(), sharding, rank, kRanks, Source::nearest, kWave);
  }
  const auto with = [](const std::vector<Transfer>& transfers, int peer) {
    std::vector<std::tuple<const Piece*, std::int64_t, std::int64_t>> result;
    for (const Transfer& t : transfers) {
      if (t.peer == peer) result.emplace_back(t.piece, t.begin, t.count);
    }
    return result;
  };

  std::int64_t gathered = 0;
  REQUIRE(plans[0].size() > 5);
  for (std::size_t wave = 0; wave < plans[0].size(); ++wave) {
    for (int a = 0; a < kRanks; ++a) {
      const Wave& own = plans[a].at(wave);
      std::int64_t received = 0;
      for (const Transfer& t : own.anchor_from_owners) received += t.count;
      CHECK(received * sizeof(float) <= kWave);
      for (const Transfer& t : own.weights_from_holders) {
        gathered += t.count;
        if (t.piece->tensor == 0) CHECK(t.peer == a);  // An owner that holds the values keeps them.
      }
      for (int b = 0; b < kRanks; ++b) {
        CHECK(with(own.weights_to_owners, b) == with(plans[b][wave].weights_from_holders, a));
        CHECK(with(own.anchor_to_holders, b) == with(plans[b][wave].anchor_from_owners, a));
      }
    }
  }
  CHECK(gathered == layout.parameters());
}

TEST_CASE("weights that lie in place are gathered at once, and others a wave at a time") {
  const Shape shape = {1024, 1024};
  std::vector<float> memory(count_of(shape));
  const Layout layout({{"w", shape}}, 1);
  const Sharding sharding = {{{{{0, 0}, shape}, {0}}}};
  const std::vector<Wave> waves =
      plan_transfers(layout, layout.chunks(), sharding, 0, 1, Source::nearest, 2 << 20);
  const auto batches = [&](const Shape& strides) {
    const HeldTensor tensor{
        {"w", shape}, {{0, 0}, shape}, {memory.data(), count_of(shape)}, strides};
    const auto collectives = make_ucx_collectives({});
    Workspace workspace({});
    std::vector<std::size_t> chunks;
    Mover({&tensor, 1}, *collectives, workspace, simd_kernels(), 0, 1)
        .gather_all(waves, [&](const Mover::Gathered& batch) { chunks.push_back(batch.size()); });
    return chunks;
  };
  REQUIRE(waves.size() == 2);
  CHECK(batches({1024, 1}) == std::vector{layout.chunks().size()});
  CHECK(batches({1, 1024}) == std::vector{waves[0].owned.size(), waves[1].owned.size()});
}

TEST_CASE("values beyond 2^31 in a strided tensor are found and written") {
  constexpr std::int64_t kRows = 3, kColumns = 1 << 30, kBytes = kRows * kColumns * 2;
  void* memory = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  std::uint16_t& last = static_cast<std::uint16_t*>(memory)[kRows * kColumns - 1];
  last = 0x4000;

  const Shape shape = {kRows, kColumns};
  const HeldTensor tensor{
      {"w", shape}, {{0, 0}, shape}, {memory, kRows * kColumns, DType::bf16}, {1, kRows}};
  const Layout layout({tensor.spec}, 1);
  const Sharding sharding = {{{tensor.slice, {0}}}};
  const Wave wave =
      plan_transfers(layout, layout.chunks().last(1), sharding, 0, 1, Source::nearest).at(0);
  const auto collectives = make_ucx_collectives({});
  Workspace workspace({});
  Mover mover({&tensor, 1}, *collectives, workspace, simd_kernels(), 0, 1);

  Buffer gathered;
  mover.gather_all({&wave, 1}, [&](Mover::Gathered all) { gathered = all[0].second[0]; });
  CHECK(static_cast<std::uint16_t*>(gathered.data)[gathered.count - 1] == 0x4000);
  std::vector<float> anchor(gathered.count, 4);
  mover.spread(
      wave, [&](const Chunk&) { return std::span(anchor); }, 0.5);
  CHECK(last == 0x4040);  // Half way from 4 to 2.
  ::munmap(memory, kBytes);
}

}  // namespace
}  // namespace farsync::test
