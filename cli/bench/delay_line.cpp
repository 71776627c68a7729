#include "cli/bench/delay_line.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

namespace farsync::bench {
namespace {

constexpr std::size_t kLargestPacket = 68 << 10;  // As TCP hands it to a card that segments.
constexpr Seconds kLeastQueue{0.02};
constexpr Seconds kShortestSleep{250e-6}, kLongestSleep{0.05};
constexpr int kBatch = 32;

}  // namespace

DelayLine::DelayLine(int from, int to, const Link& link, std::uint64_t seed)
    : from_(from),
      to_(to),
      rtt_(state_at(link, {}).rtt),
      bits_per_second_(state_at(link, {}).bits_per_second),
      loss_(link.loss.value_or(0)),
      random_(seed) {}

void DelayLine::take_in() {
  std::array<std::byte, kLargestPacket> buffer;
  for (int i = 0; i < kBatch; ++i) {
    const ssize_t size = ::read(from_, buffer.data(), buffer.size());
    if (size <= 0) return;
    const Time now = monotonic_now();
    if (busy_until_ - now > std::max(rtt_, kLeastQueue) || random_.uniform() < loss_) continue;
    busy_until_ =
        std::max(busy_until_, now) + Seconds{8 * static_cast<double>(size) / bits_per_second_};
    flying_.push_back({busy_until_ + rtt_ / 2, Payload::copy_of(std::span(buffer).first(size))});
  }
}

void DelayLine::deliver() {
  for (const Time now = monotonic_now(); !flying_.empty() && flying_.front().due <= now;) {
    const std::span<const std::byte> bytes = flying_.front().bytes.bytes();
    [[maybe_unused]] const ssize_t lost_if_negative = ::write(to_, bytes.data(), bytes.size());
    flying_.pop_front();
  }
}

// While packets are due, it works in ticks: waking for each one would take a core from the hosts.
void DelayLine::run(std::span<DelayLine> lines, const std::stop_token& stop) {
  std::vector<pollfd> inputs;
  for (const DelayLine& line : lines) inputs.push_back({line.from_, POLLIN});
  while (!stop.stop_requested()) {
    Seconds sleep = kLongestSleep;
    for (const DelayLine& line : lines) {
      if (!line.flying_.empty())
        sleep = std::min(sleep, line.flying_.front().due - monotonic_now());
    }
    const bool busy = sleep < kShortestSleep;
    const timespec wait{0, static_cast<long>(1e9 * std::max(sleep, kShortestSleep).count())};
    if (busy) ::nanosleep(&wait, nullptr);
    const timespec none{};
    ::ppoll(inputs.data(), inputs.size(), busy ? &none : &wait, nullptr);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (inputs[i].revents != 0) lines[i].take_in();
      lines[i].deliver();
    }
  }
}

}  // namespace farsync::bench
