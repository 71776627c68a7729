#include "cli/faults_command.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "sims/faults/trial.h"
#include "wan/event_loop.h"

namespace farsync::cli {
namespace {

using namespace sims::faults;

constexpr std::size_t kShown = 20;

std::string table_of(std::string_view heading, const Counts& counts) {
  std::string text = fmt::format("\n{:>9}  {}\n", "seeds", heading);
  for (const auto& [what, seeds] : counts) text += fmt::format("{:>9}  {}\n", seeds, what);
  return text;
}

void replay(Console& console, std::uint64_t seed) {
  const Verdict verdict =
      run_trial(seed, [&](std::string_view line) { console.line(Output::out, line); });
  if (!verdict.violation.empty()) fail("seed {}: {}", seed, verdict.violation);
  console.result({{"seed", seed}, {"violations", 0}}, "No violation.\n");
}

}  // namespace

void bench_faults(Console& console, const FaultsArguments& arguments) {
  if (arguments.replay) return replay(console, *arguments.replay);
  const Time start = monotonic_now();
  const int threads = usable_cores();
  const Campaign campaign = run_trials(arguments.first, arguments.seeds, threads, [&](auto done) {
    if (done % 100 == 0) console.progress(fmt::format("{} of {} seeds", done, arguments.seeds));
  });
  console.end_progress();
  const double seconds = (monotonic_now() - start).count();

  std::size_t shown = 0;
  for (const auto& [seed, violation] : campaign.violations) {
    if (++shown <= kShown) console.note(fmt::format("seed {}: {}", seed, violation));
  }
  if (shown > 0) {
    fail("{} of {} seeds broke a promise: `farsync bench faults --replay {}` shows how", shown,
         arguments.seeds, campaign.violations.begin()->first);
  }
  console.result(
      {{"seeds", arguments.seeds},
       {"violations", 0},
       {"seconds", seconds},
       {"faults", campaign.faults},
       {"recoveries", campaign.recoveries}},
      fmt::format("{} seeds in {:.1f} s on {} threads, with no violation\n{}{}", arguments.seeds,
                  seconds, threads, table_of("had this fault", campaign.faults),
                  table_of("recovered in this way", campaign.recoveries)));
}

}  // namespace farsync::cli
