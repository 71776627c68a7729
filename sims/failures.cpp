#include "sims/failures.h"

#include <algorithm>
#include <cmath>

#include "sims/simulate.h"

namespace farsync::sims {

Seconds time_between_failures(const RunFile& run, int region) {
  return std::chrono::days{1} / (*run.failures.rate * run.regions[region].nodes);
}

Failures::Failures(const RunFile& run, int region)
    : random_(scramble(scramble(~run.seed) + region)),
      mean_gap_(time_between_failures(run, region)),
      nodes_(run.regions[region].nodes) {}

Failures::Each Failures::next() {
  time_ -= mean_gap_ * std::log(1 - random_.uniform());
  return {time_, static_cast<int>(random_.below(nodes_))};
}

WholeJob restarting_whole(const RunFile& run, Seconds duration) {
  std::vector<Seconds> times;
  for (int region = 0; region < std::ssize(run.regions); ++region) {
    Failures failures(run, region);
    for (auto each = failures.next(); each.time < duration; each = failures.next()) {
      times.push_back(each.time);
    }
  }
  std::ranges::sort(times);

  const auto* steps = std::get_if<std::int64_t>(&run.checkpoint.every);
  const Seconds period = steps != nullptr ? static_cast<double>(*steps) * slowest_step(run)
                                          : std::get<Seconds>(run.checkpoint.every);
  Seconds kept{}, up_since{};
  for (const Seconds failure : times) {
    if (failure > up_since) kept += period * std::floor((failure - up_since) / period);
    up_since = failure + *run.failures.restart;
  }
  return {std::ssize(times), (kept + std::max(duration - up_since, Seconds{})) / duration};
}

}  // namespace farsync::sims
