#include "core/layout.h"

#include <fmt/format.h>
#include <rapidcheck.h>

#include <algorithm>

#include "tests/support/checks.h"

namespace farsync {
namespace {

std::vector<TensorSpec> any_model() {
  std::vector<TensorSpec> tensors(*rc::gen::inRange(0, 12));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::int64_t largest = *rc::gen::element(2, 300, 3000, 700'000);
    tensors[i] = {fmt::format("t{}", i),
                  {*rc::gen::resize(100, rc::gen::inRange<std::int64_t>(0, largest))},
                  static_cast<Kind>(*rc::gen::resize(100, rc::gen::inRange(0, 5)))};
  }
  return tensors;
}

std::int64_t values_in(std::span<const Chunk> chunks) {
  std::int64_t values = 0;
  for (const Chunk& chunk : chunks) {
    for (const Piece& piece : chunk.pieces) values += piece.count;
  }
  return values;
}

std::string describe(const Layout& layout) {
  std::string text;
  for (int i = 0; i <= layout.fragment_count(); ++i) {
    const bool last = i == layout.fragment_count();
    text += last ? "unsynchronised\n" : fmt::format("fragment {}\n", i);
    for (const Chunk& chunk : last ? layout.unsynchronised() : layout.fragment(i)) {
      text += fmt::format("  chunk {} at block {}:", chunk.index, chunk.first_block);
      for (const Piece& piece : chunk.pieces) {
        text += fmt::format(" {}[{}+{}]", layout.tensors()[piece.tensor].label(), piece.begin,
                            piece.count);
      }
      text += '\n';
    }
  }
  return text;
}

TEST_CASE("chunks cover every value once, and mix neither kinds nor blocks") {
  CHECK(rc::check([] {
    const Layout layout(any_model(), *rc::gen::inRange(1, 9));
    std::vector<std::int64_t> covered(layout.tensors().size());
    for (const Chunk& chunk : layout.chunks()) {
      RC_ASSERT(chunk.blocks >= 1 && chunk.blocks <= kMaxChunkBlocks);
      RC_ASSERT(is_synchronised(chunk.kind) == contains(layout.synchronised(), chunk.index));
      std::int64_t offset = 0;
      for (const Piece& piece : chunk.pieces) {
        RC_ASSERT(layout.tensors()[piece.tensor].kind == chunk.kind);
        RC_ASSERT(piece.begin == covered[piece.tensor] && piece.offset == offset);
        covered[piece.tensor] += piece.count;
        offset += blocks_for(piece.count) * kBlockValues;
      }
      RC_ASSERT(offset == chunk.blocks * kBlockValues);
    }
    for (std::size_t i = 0; i < covered.size(); ++i) {
      RC_ASSERT(covered[i] == count_of(layout.tensors()[i].shape));
    }
    RC_ASSERT(layout.parameters() == values_in(layout.synchronised()));
  }));
}

TEST_CASE("fragments differ by one block at most") {
  CHECK(rc::check([] {
    const std::vector<TensorSpec> model = any_model();
    for (int fragments = 1; fragments < 20; ++fragments) {
      const Layout layout(model, fragments);
      std::vector<std::int64_t> sizes(fragments);
      for (int i = 0; i < fragments; ++i) sizes[i] = values_in(layout.fragment(i));
      RC_ASSERT(std::ranges::max(sizes) - std::ranges::min(sizes) <= kBlockValues);
    }
  }));
}

TEST_CASE("the order of registration does not matter") {
  CHECK(rc::check([] {
    const std::vector<TensorSpec> model = any_model();
    RC_ASSERT(describe(Layout(model, 3)) == describe(Layout({model.rbegin(), model.rend()}, 3)));
  }));
}

TEST_CASE("ranks share a fragment's chunks evenly") {
  const Layout layout({{"w", {5'000'000}}}, 3);
  for (const int ranks : {1, 2, 3, 7, 40}) {
    const std::span<const Chunk> fragment = layout.fragment(1);
    std::size_t total = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<std::size_t> owned = owned_by(fragment, rank, ranks);
      for (const std::size_t chunk : owned) CHECK(layout.chunks()[chunk].owner(ranks) == rank);
      CHECK(owned.size() - fragment.size() / ranks <= 1);
      total += owned.size();
    }
    CHECK(total == fragment.size());
  }
}

TEST_CASE("a tensor of more than 2^32 values is cut into ordinary chunks") {
  const std::int64_t values = (std::int64_t{1} << 32) + 5;
  const Layout layout({{"huge", {values}}}, 3);
  CHECK(values_in(layout.chunks()) == values);
  const Piece last = layout.chunks().back().pieces.back();
  CHECK(last.begin + last.count == values);
  CHECK(last.count <= kMaxChunkBlocks * kBlockValues);
}

TEST_CASE("the layout is as version 1 fixed it") {
  const std::string current = describe(Layout({{"embedding", {1000, 96}},
                                               {"bias", {7}},
                                               {"scalar", {}},
                                               {"empty", {0, 3}},
                                               {"embedding", {1000, 96}, Kind::averaged, "ema"},
                                               {"variance", {300}, Kind::buffer},
                                               {"base", {20'000}, Kind::frozen},
                                               {"count", {}, Kind::local}},
                                              3));
  CHECK(current == test::golden("layout-v1.txt", current));
}

}  // namespace
}  // namespace farsync
