#include "sims/faults/simulated_disk.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace farsync::sims::faults {

class SimulatedDisk::OpenFile final : public File {
 public:
  OpenFile(SimulatedDisk& disk, std::string name) : disk_(disk), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return disk_.files.at(name_).size(); }

  void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
    disk_.files.at(name_).copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
  }

  void append(std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    disk_.burn_fuse();
    std::string& content = disk_.files.at(name_);
    disk_.unsynced_from_.try_emplace(name_, content.size());
    const std::size_t fits = std::min(bytes.size(), disk_.room);
    content.append(reinterpret_cast<const char*>(bytes.data()), fits);
    disk_.room -= fits;
    if (fits < bytes.size()) fail("cannot write {}: No space left on device", name_);
  }

  void sync() override {
    disk_.burn_fuse();
    disk_.unsynced_from_.erase(name_);
  }

 private:
  SimulatedDisk& disk_;
  const std::string name_;
};

void SimulatedDisk::burn_fuse() {
  if (fuse == 0) throw Crash{};
  if (fuse > 0) --fuse;
}

bool SimulatedDisk::cut_power(Random& random) {
  const auto before = files;
  for (auto& [name, content] : std::exchange(removed_, {})) {
    if (random.below(2) == 0) files.try_emplace(name, std::move(content));
  }
  for (const auto& [name, from] : std::exchange(unsynced_from_, {})) {
    if (!exists(name)) continue;
    std::string& content = files[name];
    const auto place_after = [&](std::size_t at) {
      return at + random.below(content.size() - at + 1);
    };
    if (random.below(2) == 0) content.resize(random.below(3) == 0 ? from : place_after(from));
    if (random.below(2) == 0) continue;
    const bool zeros = random.below(2) == 0;
    const std::size_t begin = place_after(from), end = place_after(begin);
    for (std::size_t i = begin; i < end; ++i) {
      content[i] = zeros ? '\0' : static_cast<char>(random.bits());
    }
  }
  return files != before;
}

std::vector<std::string> SimulatedDisk::list() const {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const auto& [name, content] : files) names.push_back(name);
  return names;
}

std::unique_ptr<File> SimulatedDisk::open(const std::string& name) const {
  if (!exists(name)) fail("cannot open {}: No such file or directory", name);
  return std::make_unique<OpenFile>(const_cast<SimulatedDisk&>(*this), name);
}

std::unique_ptr<File> SimulatedDisk::create(const std::string& name) {
  burn_fuse();
  if (!files.emplace(name, "").second) fail("cannot create {}: File exists", name);
  unsynced_from_.erase(name);
  removed_.clear();
  return open(name);
}

void SimulatedDisk::rename(const std::string& from, const std::string& to) {
  burn_fuse();
  files[to] = std::move(files.extract(from).mapped());
  unsynced_from_.erase(to);
  if (const auto unsynced = unsynced_from_.extract(from)) unsynced_from_[to] = unsynced.mapped();
  removed_.clear();
}

void SimulatedDisk::truncate(const std::string& name, std::uint64_t size) {
  burn_fuse();
  files.at(name).resize(size);
  unsynced_from_.erase(name);
}

// Destructors call this, so after a crash it only does nothing.
void SimulatedDisk::remove(const std::string& name) {
  if (fuse == 0) return;
  burn_fuse();
  if (auto file = files.extract(name)) removed_[name] = std::move(file.mapped());
}

}  // namespace farsync::sims::faults
