// The chunks that wait to go to one peer. Each stream takes the next when it has room for one, so a
// slow stream carries fewer, and all end together.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "proto/messages.h"
#include "wan/event_loop.h"

namespace farsync {

class Backlog {
 public:
  // So many bytes may leave, from then on.
  struct Slot {
    std::size_t bytes;
    Time start;
  };

  void add(Message chunk) { chunks_.push_back(std::move(chunk)); }
  bool empty() const { return chunks_.empty(); }

  Message take() {
    Message chunk = std::move(chunks_.front());
    chunks_.pop_front();
    if (empty() && when_empty_) std::exchange(when_empty_, {})();
    return chunk;
  }

  void clear() {
    chunks_.clear();
    when_empty_ = {};
  }

  void when_empty(Task task) {
    if (empty()) return task();
    when_empty_ = std::move(task);
  }

  // For all the streams together. Zero is no limit.
  void limit(double bits_per_second) { bytes_per_second_ = bits_per_second / 8; }

  // A limit cuts chunks into short bursts. Time that went unused is not saved up, beyond the one
  // burst that makes up for a late timer.
  Slot book(Time now, std::size_t bytes) {
    if (bytes_per_second_ == 0) return {bytes, now};
    const double burst = std::max(bytes_per_second_ * kBurst.count(), 1.0);
    const Slot slot{static_cast<std::size_t>(std::min(static_cast<double>(bytes), burst)),
                    std::max(free_at_, now - kBurst)};
    free_at_ = slot.start + Seconds{static_cast<double>(slot.bytes) / bytes_per_second_};
    return slot;
  }

 private:
  static constexpr Seconds kBurst{0.005};

  std::deque<Message> chunks_;
  Task when_empty_;
  double bytes_per_second_ = 0;
  Time free_at_;
};

}  // namespace farsync
