// Predicts a run, by driving the real state machines of rounds/ on a simulated clock and network.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "sims/costs.h"
#include "sims/flow.h"

namespace farsync::sims {

enum class Exchange : std::uint8_t { coordinator, ring };

inline constexpr std::int64_t kDefaultSteps = 10'000;

// Each is a few minutes' work.
inline constexpr double kMaxRegionRounds = 1e8, kMaxElasticSteps = 1e9, kMaxRestartedNodes = 1e7;

struct Options {
  std::int64_t steps = kDefaultSteps;
  Exchange exchange = Exchange::coordinator;
  Measured measured;

  // Where to write the event log. It replaces a simulated one, and never a real one.
  std::optional<std::filesystem::path> directory;
};

struct Outcome {
  Seconds seconds{};  // From the coordinator's start to its end.
  double utilization = 1;
  double wan_bytes = 0, egress_usd = 0;
};

struct RegionResult {
  std::string name;
  double utilization = 1;
  double bytes_up = 0, bytes_down = 0, egress_usd = 0;
  int restarts = 0;
  bool gave_up = false;  // After `failures.attempts`.
};

// What failures leave of the work that the run would do without them in the same time.
struct Goodput {
  std::int64_t failures = 0;
  double farsync = 1, restarting_whole = 1;
};

struct Part {
  Cause cause;
  std::string what;  // "the bandwidth of eu's link"
  double share = 0;
};

struct Result : Outcome {
  std::int64_t steps = 0, rounds = 0;
  Seconds joining{};              // Until training starts.
  Seconds training{};             // From then to the end of the last step.
  double egress_usd_per_day = 0;  // Of training, so without the first anchor.
  std::vector<RegionResult> regions;

  double useful =
      1;  // The share of all the GPUs' time that went on steps which reached the anchor.
  std::optional<Goodput> goodput;  // If nodes fail.

  // In elastic mode regions train on while rounds fall behind, which utilization does not show.
  // This is the rounds' rate, as a share of what `every` asks for.
  std::optional<double> pace;

  std::vector<Part> waits;  // Shares of the training time, the largest first.
  Seconds round_time{};     // From the offer that comes last to the update, on average.
  std::vector<Part> round;  // Shares of that, the largest first.

  Outcome every_step;  // The same steps, with a ring all-reduce of bf16 gradients in each.

  // The largest of `waits`, unless regions wait for less than a hundredth of the time.
  const Part* bottleneck() const;

  // What the tuner holds against its goal.
  double score() const { return pace ? std::min({utilization, useful, *pace}) : utilization; }
};

// Refuses a run that lacks what a prediction needs, and says which key to set.
void check_simulable(const RunFile& run);

// The result depends on the arguments alone, and `run.seed` is among them. Fails if the run would.
Result simulate(const RunFile& run, const Options& options = {});

// What the prediction takes for granted because the run file does not say.
std::vector<std::string> assumptions(const RunFile& run, Exchange exchange);

Seconds slowest_step(const RunFile& run);

// That of the region which the run's step follows. In elastic mode it is the last of a quorum.
Seconds leading_step(const RunFile& run);

std::string_view name_of(Cause cause);

}  // namespace farsync::sims
