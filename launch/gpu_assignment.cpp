#include "launch/gpu_assignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "core/error.h"

namespace farsync {
namespace {

class Pool {
 public:
  explicit Pool(const Gpus& gpus) : gpus_(gpus), users_(gpus.visible.size()) {}

  std::vector<std::string> take(const RegionSettings& region) {
    const std::vector<std::size_t> chosen =
        region.ranks() == 1 ? least_used(region.device) : free_and_alike(region);
    if (chosen.empty()) refuse_to_serve(region);
    std::vector<std::string> nodes(region.nodes);
    for (int rank = 0; rank < region.ranks(); ++rank) {
      std::string& node = nodes[rank / region.ranks_per_node];
      node += (node.empty() ? "" : ",") + gpus_.visible[chosen[rank]].id;
      ++users_[chosen[rank]];
    }
    return nodes;
  }

 private:
  std::vector<std::size_t> suitable(DeviceKind device) const {
    std::vector<std::size_t> indices;
    for (std::size_t i = 0; i < users_.size(); ++i) {
      if (accepts(device, model(i))) indices.push_back(i);
    }
    return indices;
  }

  std::vector<std::size_t> least_used(DeviceKind device) const {
    const std::vector<std::size_t> indices = suitable(device);
    if (indices.empty()) return {};
    return {std::ranges::min(indices, {}, [&](std::size_t i) { return users_[i]; })};
  }

  // Of the kinds that have enough left, the one with the fewest.
  std::vector<std::size_t> free_and_alike(const RegionSettings& region) const {
    std::vector<std::size_t> best;
    for (const std::size_t sample : suitable(region.device)) {
      std::vector<std::size_t> group = suitable(region.device);
      std::erase_if(
          group, [&](std::size_t i) { return users_[i] > 0 || !alike(model(i), model(sample)); });
      if (std::ssize(group) >= region.ranks() && (best.empty() || group.size() < best.size())) {
        best = std::move(group);
      }
    }
    return best;
  }

  [[noreturn]] void refuse_to_serve(const RegionSettings& region) const {
    const std::string_view device = name_of(region.device);
    if (suitable(region.device).empty()) {
      refuse(R"(region {} wants {} devices, and this machine has {}: set device = "{}")",
             region.name, device, inventory(gpus_),
             name_of(users_.empty() ? DeviceKind::cpu : kind_of(model(0))));
    }
    const auto taken = std::ranges::count_if(users_, [](int users) { return users > 0; });
    refuse(
        "region {} wants {} {} devices of one kind here, and this machine has {}{}: give it fewer "
        "ranks, since only regions of one rank can share a GPU",
        region.name, region.ranks(), device, inventory(gpus_),
        taken > 0 ? fmt::format(", of which other regions take {}", taken) : "");
  }

  const std::string& model(std::size_t index) const { return gpus_.visible[index].model; }

  const Gpus& gpus_;
  std::vector<int> users_;
};

}  // namespace

GpuAssignment assign_gpus(std::span<const RegionSettings> regions, const Gpus& gpus) {
  // Those with the least choice choose first.
  std::vector<RegionSettings> order(regions.begin(), regions.end());
  std::ranges::stable_sort(order, {}, [](const RegionSettings& region) {
    return std::tuple(region.ranks() == 1, region.device == DeviceKind::cuda, -region.ranks());
  });

  Pool pool(gpus);
  GpuAssignment assignment;
  for (const RegionSettings& region : order) {
    if (region.device != DeviceKind::cpu) assignment[region.name] = pool.take(region);
  }
  return assignment;
}

std::string hidden_gpus_hint(std::string_view region, const Gpus& gpus) {
  if (gpus.visible.empty()) return "";
  return fmt::format(
      R"(region {} has device = "cpu" (the default), which hides this machine's {} from it: )"
      R"(to train on GPUs, set device = "{}" in its [[region]])",
      region, inventory(gpus), name_of(kind_of(gpus.visible[0].model)));
}

GpuAssignment assign_local_gpus(std::span<const RegionSettings> regions) {
  const auto on_cpu = [](const RegionSettings& region) { return region.device == DeviceKind::cpu; };
  if (std::ranges::all_of(regions, on_cpu)) return {};
  return assign_gpus(regions, discover_gpus());
}

std::string assign_node_gpus(const std::string& region, DeviceKind device, int ranks) {
  if (device == DeviceKind::cpu) return "";
  const RegionSettings node{.name = region, .device = device, .ranks_per_node = ranks};
  return assign_gpus({&node, 1}, discover_gpus()).at(region).front();
}

std::string with_gpu_hint(const std::string& failure, std::string_view region) {
  const std::string hint = hidden_gpus_hint(region, discover_gpus());
  return hint.empty() ? failure : fmt::format("{}; {}", failure, hint);
}

}  // namespace farsync
