#include "sims/network.h"

#include <cmath>
#include <utility>

namespace farsync::sims {
namespace {

constexpr double kPacketBytes = 1448;

// CUBIC's mean window under random loss: its own response function, or Reno's where that is larger
// (RFC 8312, section 5.1).
double cubic_window_bytes(Seconds rtt, double loss) {
  return kPacketBytes * std::max(1.054 * std::pow(rtt.count() / loss, 0.75), 1.2 / std::sqrt(loss));
}

}  // namespace

Line::Line(Link link, int ranks, std::uint64_t seed)
    : link_(std::move(link)),
      script_(std::exchange(link_.events, {})),
      usual_(state_at(link_, Seconds{})),
      ranks_(ranks),
      streams_(streams_for(kAssumedBitsPerSecond / ranks, usual_.rtt)),
      random_(seed) {}

void Line::start_script(Time now) {
  link_.events = script_;
  origin_ = now;
}

void Line::abandon(Time now) {
  busy_until_ = std::min(busy_until_, now);
  last_arrival_ = std::min(last_arrival_, now);
}

Time Line::next_contact(Time now) const {
  const auto speed = [](const LinkState& state) { return state.bits_per_second; };
  return origin_ + departure(link_, now - origin_, 0, speed) + usual_.rtt / 2;
}

// BBR does not slow down for loss, and only sends the lost packets again.
Line::Rate Line::rate(const LinkState& state, double chunks) const {
  const double loss = link_.loss.value_or(0);
  Rate slowest{state.bits_per_second * (1 - loss), Cause::bandwidth};
  if (link_.cap) {
    // A rank that owns none of a round's chunks leaves its share unused.
    const double capped = *link_.cap * (chunks > 1 ? std::min(1.0, chunks / ranks_) : 1);
    if (capped < slowest.bits_per_second) slowest = {capped, Cause::cap};
  }
  if (state.rtt == Seconds{}) return slowest;
  const double streams = std::min(ranks_ * streams_, chunks);  // A chunk is not split.
  const auto limit = [&](double window_bytes, Cause cause) {
    const double bits_per_second = 8 * streams * window_bytes / state.rtt.count();
    if (bits_per_second < slowest.bits_per_second) slowest = {bits_per_second, cause};
  };
  limit(link_.window_bytes.value_or(kDefaultWindowBytes), Cause::window);
  if (loss > 0 && link_.congestion == Congestion::cubic) {
    limit(cubic_window_bytes(state.rtt, loss), Cause::loss);
  }
  return slowest;
}

// As ranks do, for as long as a flow lasts long enough to be gauged.
void Line::widen(double bytes, double chunks) {
  while (true) {
    const double seen = rate(usual_, chunks).bits_per_second;
    if (Seconds{8 * bytes / seen} < 4 * usual_.rtt) return;
    const int wanted = streams_for(seen / std::min(ranks_, chunks), usual_.rtt);
    if (wanted <= streams_) return;
    streams_ = wanted;
  }
}

Flow Line::carry(Flow flow, double bytes) {
  bytes_carried_ += bytes;
  if (flow.chunks > ranks_ * streams_) widen(bytes, flow.chunks);
  const Rate usual = rate(usual_, flow.chunks);
  const Seconds usual_time{8 * bytes / usual.bits_per_second};

  const Time start = std::max(flow.first, busy_until_);
  Time end = start + usual_time;
  Cause cause = usual.limit;
  if (!link_.events.empty()) {
    end = origin_ + departure(link_, start - origin_, bytes, [&](const LinkState& state) {
            return rate(state, flow.chunks).bits_per_second;
          });
    if (end - start > 1.5 * usual_time + Seconds{1e-6}) cause = Cause::events;
  }
  if (held_by_events_ && start - flow.first > end - start) cause = Cause::events;
  held_by_events_ = cause == Cause::events;
  const Seconds one_chunk = usual_time / flow.chunks;
  flow.end_at(std::max(flow.last + one_chunk, end), end - flow.first, cause);
  flow.first = start + one_chunk;
  busy_until_ = flow.last;
  fly(flow, bytes, usual.bits_per_second);
  return flow;
}

void Line::fly(Flow& flow, double bytes, double bits_per_second) {
  const Seconds rtt = link_.events.empty() ? usual_.rtt : state_at(link_, flow.last - origin_).rtt;
  flow.flight = rtt / 2;
  const auto packets_within = [&](Seconds time) {
    return std::max(1.0, std::min(bytes, bits_per_second / 8 * time.count()) / kPacketBytes);
  };

  // TCP delivers in order, so the last byte waits for the latest of the packets just before it. Of
  // n that leave within the jitter's range, about √n are close enough to the end to count.
  if (link_.jitter > Seconds{}) {
    const Seconds most = *link_.jitter / 2;
    flow.flight += most * (1 - 2 * random_.uniform() / (1 + std::sqrt(packets_within(most))));
  }

  // A packet that is lost within the last round trip has nothing to hide behind.
  if (link_.loss > 0.0 && rtt > Seconds{}) {
    const double packets = packets_within(rtt);
    const double draw = random_.uniform();  // The first test is a bound that spares the second.
    if (draw < packets * *link_.loss && draw < 1 - std::pow(1 - *link_.loss, packets)) {
      flow.flight += rtt;
      flow.flight_cause = Cause::loss;
    }
  }
  if (rtt > usual_.rtt) flow.flight_cause = Cause::events;
  flow.first += usual_.rtt / 2;
  flow.last = last_arrival_ = std::max(flow.last + flow.flight, last_arrival_);
}

Network::Network(Clock& clock, const RunFile& run, std::uint64_t seed) : clock_(clock), run_(run) {
  Random seeds(seed);
  for (const RegionSettings& region : run.regions) {
    up_.emplace_back(region.link, region.ranks(), seeds.bits());
    down_.emplace_back(region.link, region.ranks(), seeds.bits());
  }
}

void Network::send(Line& line, double bytes, Task arrived) {
  clock_.at(line.carry({clock_.now(), clock_.now()}, bytes).last, std::move(arrived));
}

void Network::abandon(int region) {
  up_[region].abandon(clock_.now());
  down_[region].abandon(clock_.now());
}

void Network::start_script(std::function<void(int)> lost) {
  lost_ = std::move(lost);
  origin_ = clock_.now();
  for (int region = 0; region < std::ssize(up_); ++region) {
    up_[region].start_script(origin_);
    down_[region].start_script(origin_);
    watch(region, Seconds{});
  }
}

// Goes from one change of the link to the next.
void Network::watch(int region, Seconds from) {
  const Link& link = run_.regions[region].link;
  const Seconds up_again =
      departure(link, from, 0, [](const LinkState& state) { return state.bits_per_second; });
  if (up_again - from >= run_.sync.timeout) {
    clock_.at(origin_ + from + run_.sync.timeout, [this, region] { lost_(region); });
  }
  const Seconds next = state_at(link, up_again).until;
  if (std::isfinite(next.count())) clock_.at(origin_ + next, [=, this] { watch(region, next); });
}

}  // namespace farsync::sims
