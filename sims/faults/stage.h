// What everything in a fault test shares: one clock, one stream of random numbers, and a
// transcript. So all that happens follows from the seed.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/random.h"
#include "sims/clock.h"

namespace farsync::sims::faults {

using namespace std::chrono_literals;

// A promise has been broken. It is not an Error, so the product cannot catch it.
struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

template <class... Args>
[[noreturn]] void violated(fmt::format_string<Args...> message, Args&&... args) {
  throw Violation(fmt::format(message, std::forward<Args>(args)...));
}

using Transcript = std::function<void(std::string_view line)>;
using Counts = std::map<std::string_view, std::int64_t>;  // The keys are literals.

struct Stage {
  Random random;
  Transcript transcript;
  Clock clock;
  Counts reached;

  bool chance(double probability) { return random.uniform() < probability; }
  Seconds between(Seconds low, Seconds high) { return low + (high - low) * random.uniform(); }

  // Mostly far below `longest`, so that rare orders of events come about too.
  Seconds delay(Seconds longest) { return between(0s, chance(0.1) ? longest : longest / 20); }

  template <class... Args>
  void note(std::string_view who, fmt::format_string<Args...> text, Args&&... args) const {
    if (!transcript) return;
    transcript(fmt::format("{:9.3f}  {:<12} {}", clock.now().time_since_epoch().count(), who,
                           fmt::format(text, std::forward<Args>(args)...)));
  }
};

// Its tasks are put off while it is frozen, and dropped once it has ended. The object outlives
// them.
class Process {
 public:
  enum class Ending { ok, failed, killed, vanished };  // The last closes no connection.

  Process(Stage& stage, std::string name) : stage_(stage), name_(std::move(name)) {}
  Process(const Process&) = delete;
  virtual ~Process() = default;

  const std::string& name() const { return name_; }
  bool alive() const { return alive_; }
  bool running() const { return alive_ && !frozen_; }

  void run(Task task) {
    if (running()) {
      task();
    } else if (alive_) {
      backlog_.push_back(std::move(task));
    }
  }

  void after(Seconds delay, Task task) {
    stage_.clock.after(delay, [this, task = std::move(task)]() mutable { run(std::move(task)); });
  }

  void freeze(Seconds duration) {
    if (!running()) return;
    stage_.note(name_, "is frozen for {:.1f} s", duration.count());
    frozen_ = true;
    stage_.clock.after(duration, [this] {
      frozen_ = false;
      for (Task& task : std::exchange(backlog_, {})) run(std::move(task));
    });
  }

  void end(Ending how) {
    constexpr std::string_view kWords[] = {"exits", "exits with an error", "is killed", "vanishes"};
    if (!std::exchange(alive_, false)) return;
    stage_.note(name_, "{}", kWords[static_cast<int>(how)]);
    on_end(how);
  }

 protected:
  virtual void on_end(Ending how) = 0;

  Stage& stage_;

 private:
  const std::string name_;
  bool alive_ = true, frozen_ = false;
  std::vector<Task> backlog_;
};

}  // namespace farsync::sims::faults
