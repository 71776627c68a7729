#include "core/link.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace farsync {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The start of the event's spell that is on at `time`, or else of its next.
Seconds spell_for(const LinkEvent& event, Seconds time) {
  if (time < event.at + event.duration) return event.at;
  if (!event.repeat) return Seconds{kInfinity};
  const auto start = [&](double turn) { return event.at + turn * *event.repeat; };
  const double turn = std::floor((time - event.at) / *event.repeat);
  return start(time < start(turn) + event.duration ? turn : turn + 1);
}

}  // namespace

std::string_view name_of(LinkEvent::Kind kind) {
  constexpr std::string_view kNames[] = {"spike", "slow", "outage"};
  return kNames[static_cast<int>(kind)];
}

std::string_view name_of(Congestion congestion) {
  constexpr std::string_view kNames[] = {"bbr", "cubic"};
  return kNames[static_cast<int>(congestion)];
}

// More is worse. Each BBR stream aims at twice its share of the bytes in flight, so windows that
// add up to that overflow a queue of one round trip, and a loss at the end of a burst takes a
// timeout.
int streams_for(double bits_per_second, Seconds rtt) {
  constexpr double kHeadroom = 1.1;
  constexpr double kFastestStream = 3e9;  // What Google Cloud allows a flow to an outside address.
  const double each = std::min(8 * kDefaultWindowBytes / rtt.count(), kFastestStream);
  return static_cast<int>(
      std::clamp<double>(std::ceil(kHeadroom * bits_per_second / each), 1, kMaxStreams));
}

LinkState state_at(const Link& link, Seconds time) {
  const LinkState usual{link.rtt.value_or(Seconds{}), link.bits_per_second.value_or(kInfinity),
                        Seconds{kInfinity}};
  LinkState state = usual;
  for (const LinkEvent& event : link.events) {
    const Seconds start = spell_for(event, time);
    state.until = std::min(state.until, time < start ? start : start + event.duration);
    if (time < start) continue;
    if (event.kind == LinkEvent::Kind::outage) {
      return {usual.rtt, 0, start + event.duration, true};
    }
    state.rtt = std::max(state.rtt, event.rtt.value_or(Seconds{}));
    state.bits_per_second =
        std::min(state.bits_per_second, event.bits_per_second.value_or(kInfinity));
  }
  state.scripted = state.rtt != usual.rtt || state.bits_per_second != usual.bits_per_second;
  return state;
}

}  // namespace farsync
