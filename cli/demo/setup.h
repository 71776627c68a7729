// What `demo` and `sweep` share: the baselines, and how to start the demo's trainer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/run_file.h"

namespace farsync::demo {

inline constexpr char kResultName[] = "demo-result.json";  // In the run's directory.

// Refuses a text that cannot be trained on. Its path then holds from any directory.
std::optional<std::string> checked_text(const std::optional<std::string>& path);

// `program` is the `farsync` beside which the trainer is.
std::vector<std::string> trainer_command(std::filesystem::path program,
                                         const std::filesystem::path& directory, std::int64_t steps,
                                         std::uint64_t seed,
                                         const std::optional<std::string>& text);

// One region, whose rounds only copy its weights to the anchor. That is plain training. It is the
// first region for "solo", and has all the run's ranks for "every-step".
RunFile baseline_of(RunFile run, std::string_view baseline);

// In each step, every region would send its fp32 gradients up and get their mean back.
inline double every_step_bytes(double parameters, std::size_t regions) {
  return 2 * sizeof(float) * parameters * static_cast<double>(regions);
}

}  // namespace farsync::demo
