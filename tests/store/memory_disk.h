// A disk in memory, which a test can fill and damage.
#pragma once

#include <cstring>
#include <map>
#include <string>

#include "core/error.h"
#include "store/disk.h"

namespace farsync::test {

class MemoryDisk final : public Disk {
 public:
  std::map<std::string, std::string> files;
  std::size_t room = SIZE_MAX;

  bool exists(const std::string& name) const override { return files.contains(name); }

  std::unique_ptr<File> open(const std::string& name) const override {
    return std::make_unique<MemoryFile>(const_cast<MemoryDisk&>(*this), name);
  }

  std::unique_ptr<File> create(const std::string& name) override {
    if (!files.emplace(name, "").second) fail("{} exists", name);
    return open(name);
  }

  void rename(const std::string& from, const std::string& to) override {
    files[to] = files.extract(from).mapped();
  }

  void remove(const std::string& name) override { files.erase(name); }

 private:
  class MemoryFile final : public File {
   public:
    MemoryFile(MemoryDisk& disk, std::string name) : disk_(disk), name_(std::move(name)) {}

    std::string name() const override { return name_; }
    std::uint64_t size() const override { return disk_.files.at(name_).size(); }
    void sync() override {}

    void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
      disk_.files.at(name_).copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
    }

    void append(std::span<const std::byte> bytes) override {
      const std::size_t fits = std::min(bytes.size(), disk_.room);
      disk_.files.at(name_).append(reinterpret_cast<const char*>(bytes.data()), fits);
      disk_.room -= fits;
      if (fits < bytes.size()) fail("cannot write {}: No space left on device", name_);
    }

   private:
    MemoryDisk& disk_;
    std::string name_;
  };
};

}  // namespace farsync::test
