#include "launch/kubernetes/places.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/words.h"
#include "launch/kubernetes/kubectl.h"

namespace farsync::kubernetes {
namespace {

void or_else(std::string& text, const std::string& fallback) {
  if (text.empty()) text = fallback;
}

void keep_place(Hosting& hosting, const Hosting& before) {
  or_else(hosting.cluster, before.cluster);
  if (hosting.cluster == before.cluster) or_else(hosting.namespace_name, before.namespace_name);
}

std::string setting_of(const Hosting& hosting, const std::string& path) {
  const Words words = {"config", "view", "--minify", "--output=jsonpath={" + path + "}"};
  return std::string(trim(Kubectl(hosting).run(words)));
}

void settle(Hosting& hosting, const std::string& whose, const std::vector<std::string>& contexts) {
  const std::vector<std::string_view> names(contexts.begin(), contexts.end());
  const std::string choices = names.empty() ? "it has none" : "it has " + listed(names);
  if (hosting.cluster.empty()) {
    try {
      hosting.cluster = trim(Kubectl().run({"config", "current-context"}));
    } catch (const Error&) {
      refuse("{} has no `cluster`, and kubectl has no current context: {}", whose, choices);
    }
  }
  if (std::ranges::count(contexts, hosting.cluster) == 0) {
    refuse("{} has cluster = {}, which is not one of kubectl's contexts: {}", whose,
           in_quotes(hosting.cluster), choices);
  }
  if (hosting.namespace_name.empty()) hosting.namespace_name = setting_of(hosting, "..namespace");
  or_else(hosting.namespace_name, "default");
}

Site site_of(const RegionSettings& region) {
  return {region.name, region.hosting.cluster, region.hosting.namespace_name};
}

void check_stays(const Hosting& now, const Hosting& before) {
  if (now.cluster != before.cluster || now.namespace_name != before.namespace_name ||
      now.volume_claim != before.volume_claim) {
    refuse(
        "the coordinator's cluster, namespace and volume_claim cannot change, since the run is on "
        "its disk in {}",
        Kubectl(before).place());
  }
}

}  // namespace

void place_coordinator(RunFile& run) {
  auto home = std::ranges::find(run.regions, run.coordinator.location, &RegionSettings::location);
  if (home == run.regions.end()) home = run.regions.begin();
  keep_place(run.coordinator.hosting, home->hosting);
  or_else(run.coordinator.hosting.image, home->hosting.image);
}

void settle_places(Launch& launch, const std::optional<Launch>& earlier) {
  const std::vector<std::string> contexts = known_contexts();
  RunFile& run = launch.run;
  if (earlier) {
    keep_place(run.coordinator.hosting, earlier->run.coordinator.hosting);
    launch.former_sites = earlier->former_sites;
    for (std::size_t i = 0; i < earlier->run.regions.size(); ++i) {
      keep_place(run.regions.at(i).hosting, earlier->run.regions[i].hosting);
      launch.former_sites.insert(site_of(earlier->run.regions[i]));
    }
  }
  for (RegionSettings& region : run.regions) {
    settle(region.hosting, "region " + region.name, contexts);
    launch.former_sites.erase(site_of(region));
  }
  place_coordinator(run);
  settle(run.coordinator.hosting, "the coordinator", contexts);
  if (earlier) check_stays(run.coordinator.hosting, earlier->run.coordinator.hosting);
}

std::vector<std::string> known_contexts() {
  std::istringstream lines(Kubectl().run({"config", "get-contexts", "--output=name"}));
  std::vector<std::string> contexts;
  for (std::string line; std::getline(lines, line);) contexts.push_back(line);
  return contexts;
}

}  // namespace farsync::kubernetes
