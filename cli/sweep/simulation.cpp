#include "cli/sweep/simulation.h"

#include "core/error.h"
#include "sims/simulate.h"

namespace farsync::sweep {
namespace {

sims::Outcome predict(const RunFile& run, Kind kind, std::int64_t steps) {
  if (kind == Kind::solo) return {sims::slowest_step(run) * steps};
  const sims::Result result = sims::simulate(run, {.steps = steps});
  return kind == Kind::every_step ? result.every_step : static_cast<const sims::Outcome&>(result);
}

}  // namespace

void check_simulation(const RunFile& run, Kind kind) {
  if (kind != Kind::solo) sims::check_simulable(run);
}

Outcome simulate(const RunFile& run, Kind kind, std::int64_t steps) try {
  const sims::Outcome predicted = predict(run, kind, steps);
  return {.steps = static_cast<double>(steps),
          .seconds = predicted.seconds.count(),
          .utilization = predicted.utilization,
          .wan_bytes = predicted.wan_bytes,
          .egress_usd = predicted.egress_usd};
} catch (const Error& error) {
  return {error.what()};
}

}  // namespace farsync::sweep
