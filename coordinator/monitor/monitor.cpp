#include "coordinator/monitor/monitor.h"

namespace farsync {

void Monitor::beat(Time now, const RunFile& run, Status status) {
  const std::shared_ptr<const Pulse> last = pulse();
  const bool moved =
      last->starting || status.round != last->status.round || status.state != last->status.state;
  auto next = std::make_shared<Pulse>(
      Pulse{run, std::move(status), /*starting=*/false, now, moved ? now : last->round_since});
  const std::scoped_lock lock(pulse_mutex_);
  pulse_ = std::move(next);
}

std::shared_ptr<const Pulse> Monitor::pulse() const {
  const std::scoped_lock lock(pulse_mutex_);
  return pulse_;
}

void Monitor::add(const events::Entry& entry) {
  const std::scoped_lock lock(chronicle_mutex_);
  chronicle_.add(entry);
}

}  // namespace farsync
