// Chooses which turned-away connections are worth a line. A health check comes for ever, and a
// scanner says something new each time.
#pragma once

#include <set>
#include <string>

#include "core/time.h"

namespace farsync {

class StrayLog {
 public:
  static constexpr Seconds kPeriod{600};

  explicit StrayLog(std::size_t lines_per_period) : most_(lines_per_period) {}

  // Within a period, each text is admitted once.
  bool admits(Time now, const std::string& text) {
    if (now >= period_ends_) {
      admitted_.clear();
      period_ends_ = now + kPeriod;
    }
    return admitted_.size() < most_ && admitted_.insert(text).second;
  }

 private:
  const std::size_t most_;
  std::set<std::string> admitted_;
  Time period_ends_;
};

}  // namespace farsync
