// A region's link to the coordinator, and the script of what happens to it. The emulator and the
// simulator both play the script from here.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/time.h"

namespace farsync {

// One [[event]] of the run file. Its times count from the start of training.
struct LinkEvent {
  enum class Kind : std::uint8_t { spike, slow, outage };

  Kind kind = Kind::outage;
  std::string region;  // Empty for all of them.
  Seconds at{}, duration{};
  std::optional<Seconds> repeat;          // From one start to the next.
  std::optional<Seconds> rtt;             // Of a spike.
  std::optional<double> bits_per_second;  // Of a slow spell.

  bool operator==(const LinkEvent&) const = default;
};
std::string_view name_of(LinkEvent::Kind kind);

enum class Congestion : std::uint8_t { bbr, cubic };
std::string_view name_of(Congestion congestion);

// The same each way.
struct Link {
  std::optional<Seconds> rtt;
  std::optional<double> bits_per_second;
  std::optional<Seconds> jitter;       // The most that a round trip takes beyond `rtt`.
  std::optional<double> loss;          // The share of packets.
  std::optional<double> window_bytes;  // What one TCP stream can have in flight.
  std::optional<Congestion> congestion;
  std::optional<double> usd_per_gib;
  std::optional<double> cap;      // In bits per second: the most that farsync takes of it.
  std::vector<LinkEvent> events;  // Those of the run file that concern this link.

  bool operator==(const Link&) const = default;
};

// With Linux's default 4 MiB send buffer, one stream carries about 200 Mbit/s at 100 ms.
inline constexpr double kDefaultWindowBytes = 2.5e6;
inline constexpr int kMaxStreams = 64;  // Of one rank.

// What a region's link is taken to carry, until it has been seen to carry more.
inline constexpr double kAssumedBitsPerSecond = 1e9;

// How many streams to open where this rate has been seen: enough for a tenth more. If their
// windows were the limit, the rate then rises, and so they grow until the link is.
int streams_for(double bits_per_second, Seconds rtt);

// How a link behaves for a while. Where events overlap, the worst holds.
struct LinkState {
  Seconds rtt;
  double bits_per_second;  // Infinite with no limit, and zero in an outage.
  Seconds until;           // Nothing changes before this.
  bool scripted = false;   // An event is making it worse.
};

// `time` is negative before training starts.
LinkState state_at(const Link& link, Seconds time);

// When the last of so many bytes has left, if the first may leave at `time`. `bits_per_second`
// gives the rate that a state allows, which must be above zero except in an outage.
Seconds departure(const Link& link, Seconds time, double bytes, const auto& bits_per_second) {
  for (double bits = 8 * bytes;;) {
    const LinkState state = state_at(link, time);
    if (const double rate = bits_per_second(state); rate > 0) {
      if (const Seconds end = time + Seconds{bits / rate}; end <= state.until) return end;
      bits -= rate * (state.until - time).count();
    }
    time = state.until;
  }
}

}  // namespace farsync
