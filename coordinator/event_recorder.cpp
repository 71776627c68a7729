#include "coordinator/event_recorder.h"

#include <future>

#include "core/error.h"

namespace farsync {

EventRecorder::EventRecorder(const RunFile& run, const std::filesystem::path& directory)
    : writer_(std::in_place, directory),
      observer_(run, {.log =
                          [this](const events::Entry& entry) {
                            thread_.post([this, entry] { write(entry); });
                          },
                      .earlier = events::read(directory).entries}) {}

EventRecorder::~EventRecorder() {
  std::promise<void> written;
  thread_.post([&] { written.set_value(); });
  written.get_future().wait();
}

// A run is worth more than its timeline.
void EventRecorder::write(const events::Entry& entry) {
  try {
    if (writer_) writer_->append(events::to_line(entry));
  } catch (const Error& error) {
    fmt::print(stderr, "warning: the event log ends here: {}\n", error.what());
    writer_.reset();
  }
}

}  // namespace farsync
