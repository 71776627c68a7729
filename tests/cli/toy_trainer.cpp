// A trainer for the tests of `sweep`, which starts at once and reports known values. Its variables:
// SCORE is what it reports, and FAULT is "crash" or "hang".
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <farsync.hpp>
#include <string>

namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

}  // namespace

int main() {
  constexpr int kSteps = 20;
  const std::string fault = variable("FAULT", "");
  std::array<float, 1024> weights{};
  farsync::Agent agent;
  agent.add({.name = "w", .data = weights.data(), .shape = {weights.size()}});
  agent.join(kSteps);
  if (fault == "crash") return 3;
  if (fault == "hang") ::pause();

  const double score = std::stod(variable("SCORE", "1"));
  const auto luck = static_cast<double>(agent.seed(0) % 1000) / 1e4;  // Below 0.1.
  while (agent.step() < kSteps) {
    for (float& weight : weights) weight += static_cast<float>(agent.place().region_index + 1);
    agent.report("<script>", score + luck);
    agent.report("=region", agent.place().region_index);
    agent.advance();
  }
  agent.finish();
}
