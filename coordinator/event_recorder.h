// Keeps a real run's event log, on a thread of its own, and shows a monitor all that is in it.
#pragma once

#include <filesystem>
#include <optional>

#include "coordinator/likeness.h"
#include "coordinator/monitor/monitor.h"
#include "core/event_log.h"
#include "rounds/observer.h"
#include "wan/event_loop.h"

namespace farsync {

class EventRecorder {
 public:
  // Carries on from the directory's log, if it has one. `monitor` may be null.
  EventRecorder(coordinator::Machine& machine, const std::filesystem::path& directory,
                Monitor* monitor);
  ~EventRecorder();  // Waits for what has not been written yet.

  // Stands in for `machine.handle(now, event)`.
  coordinator::Effects handle(Time now, coordinator::Event event) {
    return observer_.handle(machine_, now, std::move(event));
  }

  // Of a chunk of the round that is being merged, before the machine hears that it is done.
  void add_likeness(Round round, const Likeness& likeness);

 private:
  void log(const events::Entry& entry);
  events::Drift drift_in(const events::Exchange& exchange) const;
  void write(const events::Entry& entry);

  coordinator::Machine& machine_;
  Monitor* const monitor_;
  std::optional<events::Writer> writer_;  // Until a write fails.
  coordinator::Observer observer_;
  Round sampled_;
  Likeness likeness_;
  ThreadPool thread_{1};
};

}  // namespace farsync
