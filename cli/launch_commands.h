// The commands that put a run on clusters, and that only a launched run takes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace farsync::cli {

struct LaunchArguments {
  RunFileArguments file;
  std::string platform;
  std::optional<std::string> image, directory;
  bool dry_run = false;
  std::vector<std::string> command;
};
void launch(Console& console, const LaunchArguments& arguments);

struct LaunchedArguments {
  std::string directory, region;
  bool follow = false, disks = false;
  std::vector<std::string> command;
};
void logs(Console& console, const LaunchedArguments& arguments);
void shell(Console& console, const LaunchedArguments& arguments);
void remove(Console& console, const LaunchedArguments& arguments);

}  // namespace farsync::cli
