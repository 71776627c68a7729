// A directory in memory that keeps no more of its promises than `Disk` makes. It can fill up, lose
// its power, and stop under its user between any two writes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/random.h"
#include "store/disk.h"

namespace farsync::sims::faults {

class SimulatedDisk final : public Disk {
 public:
  // Not an Error, so that nothing in the product can catch it and carry on.
  struct Crash {};

  std::map<std::string, std::string> files;
  std::size_t room = SIZE_MAX;  // In bytes.
  std::int64_t fuse = -1;       // After so many more changes, each throws Crash. Negative: never.

  // Of what was not synced, any part may be gone, zeros or garbage. Removed files may be back.
  // False if that has changed nothing.
  bool cut_power(Random& random);

  std::vector<std::string> list() const override;
  bool exists(const std::string& name) const override { return files.contains(name); }
  std::unique_ptr<File> open(const std::string& name) const override;
  std::unique_ptr<File> create(const std::string& name) override;
  void rename(const std::string& from, const std::string& to) override;
  void truncate(const std::string& name, std::uint64_t size) override;
  void remove(const std::string& name) override;

 private:
  class OpenFile;

  void burn_fuse();

  std::map<std::string, std::size_t> unsynced_from_;
  std::map<std::string, std::string> removed_;  // Since the directory was last synced.
};

}  // namespace farsync::sims::faults
