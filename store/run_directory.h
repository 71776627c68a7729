// A run's directory, and the lock that gives it to one coordinator.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/descriptor.h"
#include "core/run_file.h"
#include "store/disk.h"

namespace farsync {

class RunDirectory {
 public:
  // Makes the directory if need be, and writes the settings there. Refuses one that holds a run.
  RunDirectory(const std::filesystem::path& path, const RunFile& run);
  ~RunDirectory();

  Disk& disk() { return *disk_; }

  // Tells others on this machine where the coordinator listens, for as long as it does.
  void publish_address(const std::string& address);

 private:
  Descriptor lock_;
  std::unique_ptr<Disk> disk_;
};

// Refuses a directory in which a run cannot start, because it holds one already.
void check_unused(const std::filesystem::path& directory);

// Refuses a directory that holds no run.
std::unique_ptr<Disk> open_run(const std::filesystem::path& directory);

// Where the directory's coordinator listens, if it is running.
std::optional<std::string> live_address(const std::filesystem::path& directory);

}  // namespace farsync
