// `bench faults`: the seeded fault tests, on every core.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/console.h"

namespace farsync::cli {

struct FaultsArguments {
  std::int64_t seeds = 100'000;
  std::uint64_t first = 0;
  std::optional<std::uint64_t> replay;
};
void bench_faults(Console& console, const FaultsArguments& arguments);

}  // namespace farsync::cli
