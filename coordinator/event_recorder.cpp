#include "coordinator/event_recorder.h"

#include <future>

#include "core/error.h"

namespace farsync {

EventRecorder::EventRecorder(coordinator::Machine& machine, const std::filesystem::path& directory,
                             Monitor* monitor)
    : machine_(machine),
      monitor_(monitor),
      writer_(std::in_place, directory),
      observer_(machine.run(), {.log = std::bind_front(&EventRecorder::log, this)}) {
  events::scan(directory, [this](const events::Entry& entry) {
    observer_.carry_on(entry);
    if (monitor_ != nullptr) monitor_->add(entry);
  });
}

EventRecorder::~EventRecorder() {
  std::promise<void> written;
  thread_.post([&] { written.set_value(); });
  written.get_future().wait();
}

void EventRecorder::add_likeness(Round round, const Likeness& likeness) {
  if (std::exchange(sampled_, round) != round) likeness_ = {};
  likeness_ += likeness;
}

void EventRecorder::log(const events::Entry& entry) {
  thread_.post([this, entry] { write(entry); });
  const auto* exchange = std::get_if<events::Exchange>(&entry.what);
  if (exchange != nullptr && exchange->round == sampled_) log({entry.time, drift_in(*exchange)});
}

events::Drift EventRecorder::drift_in(const events::Exchange& exchange) const {
  events::Drift drift{exchange.round, exchange.fragment};
  const bool in_company = likeness_.count() > 1;
  for (std::size_t region = 0; region < likeness_.offers.size(); ++region) {
    if (!likeness_.offers[region].counted) continue;
    const std::string& name = machine_.run().regions[region].name;
    drift.from_anchor[name] = likeness_.from_anchor(region);
    if (in_company) drift.from_others[name] = likeness_.from_others(region);
  }
  return drift;
}

// A run is worth more than its timeline.
void EventRecorder::write(const events::Entry& entry) {
  if (monitor_ != nullptr) monitor_->add(entry);
  try {
    if (writer_) writer_->append(events::to_line(entry));
  } catch (const Error& error) {
    fmt::print(stderr, "warning: the event log ends here: {}\n", error.what());
    writer_.reset();
  }
}

}  // namespace farsync
