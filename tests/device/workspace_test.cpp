// The memory that a workspace uses again, on the host's back end.
#include "device/workspace.h"

#include <algorithm>
#include <deque>

#include "core/random.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

TEST_CASE("a pool never lends a byte twice, and joins what comes back") {
  constexpr std::size_t kReserved = 8 << 20;
  PinnedPool pool({});
  const std::byte* const slab = pool.take(kReserved).second.data();
  Random random(1);
  std::deque<std::pair<Payload, std::byte>> lent;
  for (int i = 0; i < 2000; ++i) {
    const auto [payload, room] = pool.take(1 + random.below(5000));
    REQUIRE(is_aligned(room.data(), kAlignment));
    std::ranges::fill(room, static_cast<std::byte>(i));
    lent.emplace_back(payload, static_cast<std::byte>(i));
    if (lent.size() < 50) continue;
    const auto back = lent.begin() + random.below(lent.size());
    REQUIRE(std::ranges::count(back->first.bytes(), back->second) == back->first.size());
    lent.erase(back);
  }
  lent.clear();
  CHECK(pool.take(kReserved).second.data() == slab);
}

TEST_CASE("a payload outlives its pool") {
  const std::vector bytes(100, std::byte{7});
  const Payload payload = PinnedPool({}).copy_of(bytes);
  CHECK(std::ranges::equal(payload.bytes(), bytes));
}

TEST_CASE("an arena grows when it must, and gives the same memory after a reset") {
  Arena arena({}, 1000);
  const auto take_all = [&] {
    arena.reset();
    std::vector<std::pair<std::byte*, std::byte*>> taken;
    for (const std::size_t bytes : {1, 700, 200, 5000, 999, 1, 1000}) {
      const std::span room = arena.take(bytes);
      REQUIRE(is_aligned(room.data(), kAlignment));
      std::ranges::fill(room, std::byte{});
      taken.emplace_back(room.data(), room.data() + bytes);
    }
    return taken;
  };
  auto taken = take_all();
  CHECK(!arena.empty());
  CHECK(take_all() == taken);
  std::ranges::sort(taken);
  for (std::size_t i = 1; i < taken.size(); ++i) CHECK(taken[i - 1].second <= taken[i].first);
}

}  // namespace
}  // namespace farsync::test
