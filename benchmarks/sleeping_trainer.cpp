// A trainer whose weights walk at random, and which sleeps out the rest of each step. Many of them
// keep time on a few cores, so a run of them shows what the links, faults and farsync itself cost.
//
// Its variables, so that each region can have its own: STEP_TIME; SAMPLES, those of one step;
// NO_HOOKS, with which it saves nothing; and END_FILE, whose appearance ends its training early.
// Its first weight grows by one in each step.
#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <farsync.hpp>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "core/random.h"
#include "core/units.h"

namespace {

using farsync::Agent;

constexpr std::int64_t kLongestStretch = 1 << 22;

farsync_agent* to_drain = nullptr;

// Its state is how many batches it has drawn, which decides the next.
void keep_state(Agent& agent, std::int64_t& batches) {
  const auto file = [](const farsync_state& state) { return std::string(state.directory) + "/n"; };
  const auto save = [&, file](const farsync_state& state) {
    if (agent.place().rank == 0 && !(std::ofstream(file(state)) << batches << std::flush)) {
      throw std::runtime_error("cannot write " + file(state));
    }
  };
  const auto load = [&, file](const farsync_state& state) {
    if (!(std::ifstream(file(state)) >> batches)) throw std::runtime_error("no " + file(state));
    fmt::print(stderr, "loaded step {}, saved by {} ranks\n", state.step, state.rank_count);
  };
  agent.set_hooks({.save = save, .load = load, .reset = [] {}});
}

void train(std::int64_t parameters, std::int64_t steps, farsync::Seconds step_time) {
  const std::int64_t samples = std::stoll(std::getenv("SAMPLES") ? std::getenv("SAMPLES") : "1");
  const char* end_file = std::getenv("END_FILE");
  const std::int64_t stretch = std::min(parameters, kLongestStretch);

  // Each step adds stretches of this, from places of their own.
  std::vector<float> noise(2 * stretch), weights(parameters);
  farsync::Random source(0);
  for (float& value : noise) value = static_cast<float>(source.gaussian());

  Agent agent;
  std::int64_t batches = 0;
  agent.add({"weights", weights.data(), {parameters}});
  if (std::getenv("NO_HOOKS") == nullptr) keep_state(agent, batches);
  to_drain = agent.get();
  std::signal(SIGTERM, [](int /*signal*/) { farsync_drain(to_drain); });
  const std::shared_ptr<void> undo(nullptr, [](void*) { std::signal(SIGTERM, SIG_DFL); });
  agent.join(steps);

  while (agent.step() < steps) {
    const farsync::Time end = farsync::monotonic_now() + step_time;
    std::array<std::int64_t, 2> sums{static_cast<std::int64_t>(agent.seed(++batches) >> 24),
                                     end_file != nullptr && std::filesystem::exists(end_file)};
    agent.all_reduce(farsync::buffer(sums), FARSYNC_SUM);
    if (sums[1] > 0) break;
    farsync::Random random(sums[0]);
    weights[0] += 1;
    for (std::int64_t first = 1; first < parameters; first += stretch) {
      const float* value = &noise[random.below(stretch)];
      const auto part = std::span(weights).subspan(first, std::min(stretch, parameters - first));
      for (float& weight : part) weight += *value++;
    }
    std::this_thread::sleep_until(end);
    agent.advance(samples);
  }
  agent.finish();
}

}  // namespace

int main(int argc, char** argv) try {
  const char* step_time = std::getenv("STEP_TIME");
  if (argc != 3 || step_time == nullptr) {
    fmt::print(stderr, "usage: STEP_TIME=20ms {} PARAMETERS STEPS\n", argv[0]);
    return 2;
  }
  train(farsync::parse_count(argv[1]), farsync::parse_count(argv[2]),
        farsync::parse_duration(step_time));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  const auto* own = dynamic_cast<const farsync::Error*>(&error);
  return own != nullptr && own->status() == FARSYNC_STOPPED ? 0 : 1;
}
