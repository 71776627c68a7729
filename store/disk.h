// The store's only way to files, so that tests can fill the disk, damage it, and lose whatever was
// not synced. Every call fails with the file's name and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace farsync {

class File {
 public:
  virtual ~File() = default;

  virtual std::string name() const = 0;  // For messages.
  virtual std::uint64_t size() const = 0;
  virtual void read(std::uint64_t offset, std::span<std::byte> bytes) const = 0;
  virtual void append(std::span<const std::byte> bytes) = 0;

  // What was appended before this call survives a power cut after it.
  virtual void sync() = 0;
};

// One directory. Different files may be used by different threads at once.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual std::vector<std::string> list() const = 0;  // Empty if the directory is not there.
  virtual bool exists(const std::string& name) const = 0;
  virtual std::unique_ptr<File> open(const std::string& name) const = 0;

  // Fails if the file exists. This, renaming and truncating survive a power cut.
  virtual std::unique_ptr<File> create(const std::string& name) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  virtual void truncate(const std::string& name, std::uint64_t size) = 0;
  virtual void remove(const std::string& name) = 0;
};

std::unique_ptr<Disk> open_disk(const std::filesystem::path& directory);

}  // namespace farsync
