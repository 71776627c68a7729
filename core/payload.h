// Bytes that threads, sockets and the log share without copying.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

namespace farsync {

// Immutable once made. The state machines pass payloads on without looking inside.
class Payload {
 public:
  Payload() = default;

  // A view of bytes that `owner` keeps alive.
  Payload(const std::shared_ptr<const void>& owner, std::span<const std::byte> bytes)
      : data_(owner, bytes.data()), size_(bytes.size()) {}

  // Uninitialised room, and the only view through which it can be filled.
  static std::pair<Payload, std::span<std::byte>> allocate(std::size_t size) {
    const std::shared_ptr<std::byte[]> owner(new std::byte[size]);
    const std::span<std::byte> room(owner.get(), size);
    return {Payload(owner, room), room};
  }

  static Payload copy_of(std::span<const std::byte> bytes) {
    auto [payload, room] = allocate(bytes.size());
    if (!bytes.empty()) std::memcpy(room.data(), bytes.data(), bytes.size());
    return payload;
  }

  // A size with no bytes behind it, for a simulation to pass through the state machines.
  static Payload of_size(std::size_t size) {
    Payload payload;
    payload.size_ = size;
    return payload;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<const std::byte> bytes() const { return {data_.get(), size_}; }
  Payload first(std::size_t size) const { return {data_, bytes().first(size)}; }
  Payload after(std::size_t size) const { return {data_, bytes().subspan(size)}; }

 private:
  std::shared_ptr<const std::byte> data_;
  std::size_t size_ = 0;
};

}  // namespace farsync
