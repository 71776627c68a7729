// A run that was launched on clusters, and the directory on this machine that keeps its record and
// its credentials. The run's own directory is with its coordinator.
#pragma once

#include <compare>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/run_file.h"

namespace farsync {

enum class Platform { ray, kubernetes };
std::string_view name_of(Platform platform);
std::optional<Platform> platform_named(std::string_view name);

// Where a region has been placed. It may have left a volume there, or a job that would not go.
struct Site {
  std::string region, cluster, namespace_name;

  auto operator<=>(const Site&) const = default;
};

struct Launch {
  std::filesystem::path directory;
  Platform platform = Platform::ray;
  RunFile run;
  std::vector<std::string> command;
  std::set<Site> former_sites;

  // As `make_credentials` lays it out.
  std::filesystem::path credentials() const { return directory / "credentials"; }

  bool operator==(const Launch&) const = default;
};

// Nothing if nothing was launched from there. Refuses a record that is damaged, or too new.
std::optional<Launch> find_launch(const std::filesystem::path& directory);

void record(const Launch& launch);
void erase_record(const Launch& launch);

}  // namespace farsync
