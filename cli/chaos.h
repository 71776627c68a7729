// `demo --chaos`: kills a rank, then a region, then the coordinator, and tells what came of each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/console.h"
#include "launch/local_run.h"

namespace farsync::cli {

class Chaos {
 public:
  // A shorter run could end before it had recovered.
  static constexpr std::int64_t kFewestSteps = 1000;

  Chaos(Console& console, std::int64_t steps) : console_(console), steps_(steps) {}

  void on_status(const Status& status, const LocalProcesses& processes);

  // Of the faults from which the run has recovered.
  Json to_json() const;
  std::string summary(const Status& last) const;

 private:
  struct Fault {
    std::string victim;
    std::optional<std::size_t> region;  // None for the coordinator.
    Time when;
    Status before;
    Seconds recovery{};
  };

  void strike(const Status& status, const LocalProcesses& processes);
  void follow(const Status& status);

  Console& console_;
  const std::int64_t steps_;
  std::vector<Fault> past_;
  std::optional<Fault> current_;
};

}  // namespace farsync::cli
