// From a command's RUN argument to the run that it means.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cli/console.h"
#include "wan/security.h"

namespace farsync {
class Cluster;
}

namespace farsync::cli {

struct TargetArguments {
  std::string name;
  Security security = Security::from_environment();
};

struct Target {
  std::string where;  // A run's directory, or its coordinator's HOST:PORT.
  Security security;
  std::shared_ptr<Cluster> cluster;  // Of a launched run.
  std::shared_ptr<void> tunnel;      // What keeps that address open, if anything must.

  // Whether it is a launched run with no coordinator, which only its cluster can read.
  bool ended() const { return cluster && where.empty(); }
};

Target reach(Console& console, const TargetArguments& arguments);

// `status` and `export` of a launched run, where its coordinator's directory is.
void status_from_disk(Console& console, Cluster& cluster);
Json export_from_disk(Cluster& cluster, const std::filesystem::path& output,
                      const std::string& part, std::optional<std::int64_t> step);

std::function<void(std::string_view)> notes_to(Console& console);

}  // namespace farsync::cli
