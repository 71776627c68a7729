// What the collectives compute, in every backend.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <span>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "compression/arithmetic.h"
#include "core/random.h"
#include "tests/collectives/region.h"

namespace farsync::test {
namespace {

const std::vector<int> kSizes = {1, 2, 3, 5};

// None, fewer than the ranks, one hop, a few owners, all of them, and several segments.
constexpr std::int64_t kCounts[] = {0, 1, 2, 1001, 17'003, 112'501, 700'001};

bool on_gpu() { return backends().front().on_gpu; }

// Of such different magnitudes that the order of addition shows, except on a GPU.
float value_of(int rank, std::int64_t index) {
  const std::uint64_t bits = scramble(index * 64 + rank + 1);
  if (on_gpu()) return static_cast<float>(bits % 100'000);
  return std::bit_cast<float>(static_cast<std::uint32_t>((bits & 0x87ff'ffff) | 0x3800'0000));
}

std::vector<float> values_of(int rank, std::int64_t count) {
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = value_of(rank, i);
  return values;
}

std::vector<float> sums(int ranks, std::int64_t begin, std::int64_t count) {
  std::vector<float> totals(count);
  for (std::int64_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < ranks; ++rank) totals[i] += value_of(rank, begin + i);
  }
  return totals;
}

TEST_CASE("an all-reduce adds, on the host in rank order, whatever its size") {
  in_every_region(kSizes, [](Member& member) {
    for (const std::int64_t count : kCounts) {
      CAPTURE(count);
      std::vector<float> values = values_of(member.rank, count);
      add_up(member, values);
      CHECK((values == sums(member.ranks, 0, count)));
    }
  });
}

TEST_CASE("a reduce-scatter and an all-gather give each rank its share, in place or not") {
  in_every_region(kSizes, [](Member& member) {
    for (const std::int64_t count : {0, 1, 1001, 140'001}) {
      CAPTURE(count);
      const std::vector<float> own = values_of(member.rank, count * member.ranks);
      const std::vector<float> totals = sums(member.ranks, 0, count * member.ranks);
      std::vector<float> values = own;
      std::vector<float> share(count);
      const Buffer whole = buffer_of(values);

      member->reduce_scatter(whole, buffer_of(share), Reduction::sum, Timing::blocking).wait();
      CHECK(std::equal(share.begin(), share.end(), totals.begin() + count * member.rank));
      CHECK((values == own));
      member->all_gather(buffer_of(share), whole, Timing::blocking).wait();
      CHECK((values == totals));

      std::ranges::copy(own, values.begin());
      const Buffer part = whole.slice(count * member.rank, count);
      (void)member->reduce_scatter(whole, part, Reduction::sum, Timing::background);
      member->all_gather(part, whole, Timing::background).wait();
      CHECK((values == totals));
    }
  });
}

TEST_CASE("a broadcast reaches every rank from any root") {
  in_every_region(kSizes, [](Member& member) {
    int root = 0;
    for (const std::int64_t count : kCounts) {
      CAPTURE(count);
      root = (root + 1) % member.ranks;
      std::vector<float> values = values_of(member.rank, count);
      member->broadcast(buffer_of(values), root, Timing::blocking).wait();
      CHECK((values == values_of(root, count)));
    }
  });
}

TEST_CASE("an all-to-all pairs parcels in order, however uneven they are") {
  const auto counts_between = [](int from, int to) -> std::vector<std::int64_t> {
    if (from == 1 && to == 0) return {5, 600'000, 0, 7};
    if (from == 0 && to == 1) return std::vector<std::int64_t>(40, 3000);
    if ((from + to) % 3 == 2 && from < to) return {};
    return {from + 1, 0, 10 * to};
  };
  in_every_region(kSizes, [&](Member& member) {
    // Parcel i starts at its sender's value i, so that the sends overlap.
    std::vector<float> source = values_of(member.rank, 600'001);
    std::vector<std::vector<float>> received;
    std::vector<std::vector<float>> expected;
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    for (int peer = member.ranks - 1; peer >= 0; --peer) {
      for (int i = 0; const std::int64_t count : counts_between(member.rank, peer)) {
        sends.push_back({peer, buffer_of(source).slice(i++, count)});
      }
      for (int i = 0; const std::int64_t count : counts_between(peer, member.rank)) {
        receives.push_back({peer, buffer_of(received.emplace_back(count))});
        const std::vector<float> theirs = values_of(peer, i + count);
        expected.emplace_back(theirs.begin() + i++, theirs.end());
      }
    }
    member->all_to_all({}, {}, Timing::blocking).wait();
    member->all_to_all(sends, receives, Timing::blocking).wait();
    CHECK((received == expected));
  });
}

TEST_CASE("operations run in the order enqueued, in the background or not") {
  in_every_region({1, 3}, [](Member& member) {
    std::vector<float> values(20'000, 1);
    std::vector<Completion> completions;
    for (int i = 0; i < 12; ++i) {
      const Timing timing = (i + member.rank) % 4 == 0 ? Timing::blocking : Timing::background;
      completions.push_back(member->all_reduce(buffer_of(values), Reduction::sum, timing));
    }
    completions.back().wait();
    CHECK((values == std::vector<float>(values.size(), std::pow(member.ranks, 12))));
    for (const Completion& completion : completions) completion.wait();
  });
}

// One value from each of three ranks, repeated to fill both a vector and a remainder.
template <class T>
void check_reduction(Member& member, DType type, Reduction reduction, std::vector<T> terms,
                     std::type_identity_t<T> result) {
  INFO(std::string(name_of(type)), ", reduction ", static_cast<int>(reduction), " to ", result);
  std::vector<T> values(77, terms[member.rank]);
  member->all_reduce(buffer_of(values, type), reduction, Timing::blocking).wait();
  const std::vector<T> expected(values.size(), result);
  CHECK(std::ranges::equal(std::as_bytes(std::span(values)), std::as_bytes(std::span(expected))));
}

template <class T>
void check_integers(Member& member, DType type) {
  constexpr T kLeast = std::numeric_limits<T>::min();
  constexpr T kMost = std::numeric_limits<T>::max();
  check_reduction<T>(member, type, Reduction::sum, {kMost, 1, 2}, kLeast + 2);
  check_reduction<T>(member, type, Reduction::min, {3, kLeast, kMost}, kLeast);
  check_reduction<T>(member, type, Reduction::max, {3, kLeast, kMost}, kMost);
}

// `big` is where the type's values come to be two apart.
template <class T>
void check_floats(Member& member, DType type, T (*convert)(float), float big) {
  const auto check = [&](Reduction reduction, float a, float b, float c, float result) {
    check_reduction<T>(member, type, reduction, {convert(a), convert(b), convert(c)},
                       convert(result));
  };
  check(Reduction::sum, big, 1, 0, big);
  check(Reduction::mean, 3, 6, 12, 7);
  check(Reduction::min, 2, -3, 1, -3);
  check(Reduction::max, 2, -3, 1, 2);
  if (on_gpu()) return;

  const bool accumulates_wider = sizeof(T) == 2;
  check(Reduction::sum, big, 1, -big, accumulates_wider ? 1 : 0);
  check(Reduction::sum, -0.0F, -0.0F, -0.0F, -0.0F);
  check(Reduction::mean, 1, 2, 18, 7);
  check(Reduction::min, 1, NAN, 0, NAN);
  check(Reduction::max, NAN, 1, 2, NAN);
}

TEST_CASE("each type has its own arithmetic") {
  in_every_region({3}, [](Member& member) {
    const auto to_f32 = [](float value) { return value; };
    const auto to_f64 = [](float value) { return double{value}; };
    check_floats<float>(member, DType::f32, to_f32, 0x1p24);
    check_floats<double>(member, DType::f64, to_f64, 0x1p53);
    check_floats<std::uint16_t>(member, DType::bf16, arithmetic::to_bf16, 0x1p8);
    check_floats<std::uint16_t>(member, DType::f16, arithmetic::to_f16, 0x1p11);
    check_integers<std::int64_t>(member, DType::i64);
    check_integers<std::int32_t>(member, DType::i32);
    check_integers<std::int8_t>(member, DType::i8);
    check_integers<std::uint8_t>(member, DType::u8);
    check_reduction<std::uint8_t>(member, DType::boolean, Reduction::min, {1, 0, 1}, 0);
    check_reduction<std::uint8_t>(member, DType::boolean, Reduction::max, {0, 0, 1}, 1);
    if (on_gpu()) return;

    check_integers<std::int16_t>(member, DType::i16);
    // Multiplying by a third would give the next float up.
    check_reduction<float>(member, DType::f32, Reduction::mean, {1, 2, 2}, 5.0F / 3);
  });
}

TEST_CASE("a thread's floating-point mode changes no result, and is kept" *
          doctest::test_suite("host")) {
  in_every_region({3}, [](Member& member) {
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);  // Flush to zero, and denormals are zero.
#endif
    check_reduction<std::uint32_t>(member, DType::f32, Reduction::sum, {1, 2, 4}, 7);
    check_reduction<float>(member, DType::f32, Reduction::sum, {1, 0x1p-30, 0}, 1);
    CHECK(std::fegetround() == FE_UPWARD);
  });
}

TEST_CASE("a buffer may have more than 2^31 values" * doctest::test_suite("host")) {
  // All but the last stretch are views of the same few pages.
  constexpr std::int64_t kStretch = 4 << 20;
  constexpr std::int64_t kRepeated = std::int64_t{1} << 31;
  Region{}.run([&](Member& member) {
    constexpr int kAccess = PROT_READ | PROT_WRITE;
    auto* bytes = static_cast<std::uint8_t*>(
        mmap(nullptr, kRepeated + kStretch, kAccess, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const int pages = memfd_create("pages", MFD_CLOEXEC);
    CHECK(ftruncate(pages, kStretch) == 0);
    for (std::int64_t at = 0; at < kRepeated; at += kStretch) {
      CHECK(mmap(bytes + at, kStretch, kAccess, MAP_SHARED | MAP_FIXED | MAP_POPULATE, pages, 0) !=
            MAP_FAILED);
    }
    bytes[kRepeated + member.rank] = 1 + member.rank;
    member->all_reduce({bytes, kRepeated + 2, DType::u8}, Reduction::sum, Timing::blocking).wait();
    CHECK(bytes[kRepeated] == 1);
    CHECK(bytes[kRepeated + 1] == 2);
    munmap(bytes, kRepeated + kStretch);
    close(pages);
  });
}

}  // namespace
}  // namespace farsync::test
