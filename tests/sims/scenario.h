// A run whose figures are easy to work out by hand.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "tests/support/checks.h"

namespace farsync::test {

inline doctest::Approx about(double value, double share = 0.01) {
  return doctest::Approx(value).epsilon(share).scale(0);
}

// A round moves 1 GB each way, which takes 8 s, after every 10 steps of 1 s. `keys` are overrides,
// with spaces between them.
inline RunFile scenario(const std::string& keys = "") {
  std::vector<std::string> overrides;
  std::istringstream words(keys);
  for (std::string word; words >> word;) overrides.push_back(word);
  return parse_run_file(R"(
sync = { every = 10, fragments = 1, overlap = 0, codec = "fp32" }
wan = { bandwidth = "1Gbit/s", rtt = 0 }
model = { parameters = "250M", step_time = "1s" }
region = [{ name = "us", location = "us-central1", device = "h100", ranks_per_node = 8 },
          { name = "eu", location = "europe-west4", device = "h100", ranks_per_node = 8 }]
)",
                        "scenario", overrides);
}

}  // namespace farsync::test
