#include "device/workspace.h"

#include <algorithm>

namespace farsync {

std::span<std::byte> Arena::take(std::size_t bytes) {
  if (bytes == 0) return {};
  for (; slab_ < slabs_.size() && used_ + bytes > slabs_[slab_].second; ++slab_) used_ = 0;
  if (slab_ == slabs_.size()) {
    const std::size_t size = std::max(bytes, least_slab_);
    slabs_.emplace_back(backend_of(on_).allocate(on_, size), size);
  }
  return {slabs_[slab_].first.get() + std::exchange(used_, used_ + aligned_size(bytes)), bytes};
}

Workspace::Workspace(const Stream& on, WhileWaiting while_waiting)
    : backend_(backend_of(on)),
      while_waiting_(std::move(while_waiting)),
      pinned_(on),
      stream_(backend_.make_stream(on)) {}

void Workspace::keep(std::vector<Payload> sources, const Stream& stream) {
  while (!kept_.empty() && kept_.front().first.reached()) kept_.pop_front();
  kept_.emplace_back(backend_.record(stream), std::move(sources));
}

void Workspace::upload(void* to, const Payload& from) {
  backend_.copy(stream(), to, from.bytes().data(), from.size());
  keep({from}, stream());
}

Download Workspace::download(std::span<const std::byte> from, const Stream& stream) {
  const auto [payload, room] = pinned_.take(from.size());
  backend_.copy(stream, room.data(), from.data(), from.size());
  keep({payload}, stream);
  return {payload, kept_.back().first};
}

void Workspace::wait() const { backend_.record(stream()).wait(while_waiting_); }

void Workspace::copy_now(void* to, const void* from, std::size_t bytes) const {
  wait();  // Or the copy might do the waiting, and that could not be given up.
  backend_.copy(stream(), to, from, bytes);
  wait();
}

}  // namespace farsync
