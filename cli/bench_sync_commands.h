// The benchmarks that start processes: `bench collectives`, `bench wan` and `bench scale`.
#pragma once

#include <string>
#include <vector>

#include "cli/console.h"

namespace farsync::cli {

struct BenchArguments {
  std::string largest = "256MiB", values = "67108864", idle = "0s", parameters = "600M";
  int rounds = 5, ranks = 10'240;
  std::vector<std::string> overrides, peers;
  bool tls = false;
};

void bench_collectives(Console& console, const BenchArguments& arguments);
void bench_wan(Console& console, const BenchArguments& arguments);
void bench_scale(Console& console, const BenchArguments& arguments);

}  // namespace farsync::cli
