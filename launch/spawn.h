// Starting one process.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "core/descriptor.h"

namespace farsync {

using Environment = std::map<std::string, std::string>;

struct Command {
  std::vector<std::string> arguments;  // Passed as they are: no shell sees them.
  Environment settings;                // Over this process's environment.
  Environment defaults;                // Under it.
  std::string input;
  int orphan_signal = 0;  // What it gets if this process dies.
};

// The file that would run. Refuses a program that is missing or not executable.
std::string find_program(const Command& command);

struct Spawned {
  pid_t pid;  // Also that of its process group.
  Descriptor out, err;
};

Spawned spawn(const Command& command);

}  // namespace farsync
