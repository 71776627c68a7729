// Keeps a real run's event log, on a thread of its own.
#pragma once

#include <filesystem>
#include <optional>

#include "core/event_log.h"
#include "rounds/observer.h"
#include "wan/event_loop.h"

namespace farsync {

class EventRecorder {
 public:
  // Carries on from the directory's log, if it has one.
  EventRecorder(const RunFile& run, const std::filesystem::path& directory);
  ~EventRecorder();  // Waits for what has not been written yet.

  // Stands in for `machine.handle(now, event)`.
  coordinator::Effects handle(coordinator::Machine& machine, Time now, coordinator::Event event) {
    return observer_.handle(machine, now, std::move(event));
  }

 private:
  void write(const events::Entry& entry);

  std::optional<events::Writer> writer_;  // Until a write fails.
  coordinator::Observer observer_;
  ThreadPool thread_{1};
};

}  // namespace farsync
