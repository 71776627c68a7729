// Where a coordinator leaves what the status page, the metrics and the health checks tell. Those
// never ask its loop anything, so they cannot hold it up, and they still answer when it is stuck.
#pragma once

#include <memory>
#include <mutex>

#include "coordinator/monitor/chronicle.h"
#include "core/run_file.h"
#include "proto/status.h"

namespace farsync {

// The run, as the coordinator's loop last saw it.
struct Pulse {
  static constexpr Seconds kLongestSilence{30};

  RunFile run;
  Status status;
  bool starting = false;  // The loop has not begun: the log is being replayed.
  Time time, round_since;

  bool alive(Time now) const { return starting || now - time <= kLongestSilence; }
  bool ready(Time now) const { return !starting && alive(now) && !has_ended(); }
  bool has_ended() const {
    return status.state != RunState::joining && status.state != RunState::running;
  }
};

// Any thread may call it.
class Monitor {
 public:
  explicit Monitor(const RunFile& run)
      : pulse_(std::make_shared<Pulse>(Pulse{run, {run.name}, /*starting=*/true})) {}

  // From one thread, every second. It waits for no more than a pointer to be copied.
  void beat(Time now, const RunFile& run, Status status);
  std::shared_ptr<const Pulse> pulse() const;

  // These two wait for each other, so the loop calls neither.
  void add(const events::Entry& entry);
  auto read(const auto& reader) const {
    const std::scoped_lock lock(chronicle_mutex_);
    return reader(chronicle_);
  }

 private:
  mutable std::mutex pulse_mutex_, chronicle_mutex_;
  std::shared_ptr<const Pulse> pulse_;
  Chronicle chronicle_;
};

}  // namespace farsync
