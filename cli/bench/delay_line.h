// A long link between two TUN devices. It carries IP packets, so the kernel's own TCP runs over it,
// with its windows, its slow start and its answer to loss.
#pragma once

#include <deque>
#include <span>
#include <stop_token>

#include "core/link.h"
#include "core/payload.h"
#include "core/random.h"

namespace farsync::bench {

// One direction. Its bottleneck queues a round trip's worth of packets, and drops the rest.
class DelayLine {
 public:
  DelayLine(int from, int to, const Link& link, std::uint64_t seed);

  // Carries packets on all of these, on this thread, until it is asked to stop.
  static void run(std::span<DelayLine> lines, const std::stop_token& stop);

 private:
  struct Packet {
    Time due;
    Payload bytes;
  };

  void take_in();
  void deliver();

  int from_, to_;
  Seconds rtt_;
  double bits_per_second_, loss_;
  Random random_;
  Time busy_until_;
  std::deque<Packet> flying_;
};

}  // namespace farsync::bench
