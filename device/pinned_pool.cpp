#include "device/pinned_pool.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

namespace farsync {

struct PinnedPool::State {
  static constexpr std::size_t kLeastSlab = std::size_t{4} << 20;

  explicit State(const Stream& on) : on(on) {}

  // The first gap that is large enough.
  std::byte* take(std::size_t size) {
    std::unique_lock lock(mutex);
    auto gap = std::ranges::find_if(gaps, [&](const auto& each) { return each.second >= size; });
    if (gap == gaps.end()) {
      const std::size_t slab_size = std::max(size, kLeastSlab);
      lock.unlock();
      // The spare byte keeps two slabs' gaps from joining: one copy cannot span both.
      Memory slab = backend_of(on).allocate_pinned(on, slab_size + 1);
      lock.lock();
      gap = gaps.emplace(slab.get(), slab_size).first;
      slabs.push_back(std::move(slab));
    }
    const auto [data, gap_size] = *gap;
    gaps.erase(gap);
    if (gap_size > size) gaps.emplace(data + size, gap_size - size);
    return data;
  }

  void give_back(std::byte* data, std::size_t size) {
    const std::lock_guard lock(mutex);
    const auto join_next = [this](auto gap) {
      const auto next = gaps.find(gap->first + gap->second);
      if (next == gaps.end()) return;
      gap->second += next->second;
      gaps.erase(next);
    };
    const auto gap = gaps.emplace(data, size).first;
    join_next(gap);
    if (gap != gaps.begin()) join_next(std::prev(gap));
  }

  const Stream on;
  std::mutex mutex;
  std::vector<Memory> slabs;
  std::map<std::byte*, std::size_t> gaps;
};

PinnedPool::PinnedPool(const Stream& on) : state_(std::make_shared<State>(on)) {}

std::pair<Payload, std::span<std::byte>> PinnedPool::take(std::size_t bytes) {
  if (bytes == 0) return {};
  const std::size_t size = aligned_size(bytes);
  const std::shared_ptr<std::byte> owner(
      state_->take(size),
      [state = state_, size](std::byte* data) { state->give_back(data, size); });
  const std::span room(owner.get(), bytes);
  return {Payload(owner, room), room};
}

Payload PinnedPool::copy_of(std::span<const std::byte> bytes) {
  const auto [payload, room] = take(bytes.size());
  std::ranges::copy(bytes, room.begin());
  return payload;
}

}  // namespace farsync
