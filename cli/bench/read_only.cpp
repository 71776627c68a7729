#include "cli/bench/read_only.h"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cli/bench/read_only.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace farsync::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

std::uint32_t read_both(const float* a, const float* b, std::size_t count, int distance) {
  constexpr std::size_t kLineValues = 16;
  const hn::CappedTag<float, kLineValues> d;
  auto all = Zero(d);
  for (std::size_t line = 0; line < count; line += kLineValues) {
    if (distance > 0) {
      hwy::Prefetch(a + line + distance);
      hwy::Prefetch(b + line + distance);
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLineValues; i += Lanes(d)) {
      all = Xor(all, Xor(LoadU(d, a + line + i), LoadU(d, b + line + i)));
    }
  }
  const hn::RebindToUnsigned<decltype(d)> bits;
  std::uint32_t lanes[kLineValues] = {};
  StoreU(BitCast(bits, all), bits, lanes);
  std::uint32_t result = 0;
  for (const std::uint32_t lane : lanes) result ^= lane;
  return result;
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace farsync::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace farsync::bench {

HWY_EXPORT(read_both);
HWY_EXPORT(target_name);

std::uint32_t read_only(std::span<const float> a, std::span<const float> b, int prefetch_distance) {
  return HWY_DYNAMIC_DISPATCH(read_both)(a.data(), b.data(), a.size(), prefetch_distance);
}

std::string_view instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace farsync::bench
#endif
