#include "cli/target.h"

#include <nlohmann/json.hpp>

#include "launch/cluster.h"
#include "wan/credentials.h"

namespace farsync::cli {

Target reach(Console& console, const TargetArguments& arguments) {
  const std::optional<Launch> launch = find_launch(arguments.name);
  if (!launch) return {arguments.name, arguments.security};

  Target target{.security = {credentials_of(launch->credentials(), {Identity::Kind::operator_})},
                .cluster = open_cluster(*launch, notes_to(console))};
  if (const std::optional<Route> route = target.cluster->reach_coordinator()) {
    target.where = route->address.text();
    target.tunnel = route->tunnel;
  }
  return target;
}

void status_from_disk(Console& console, Cluster& cluster) {
  const std::string printed = cluster.status_from_disk(console.wants_json());
  console.result(console.wants_json() ? Json::parse(printed) : Json(), printed);
}

Json export_from_disk(Cluster& cluster, const std::filesystem::path& output,
                      const std::string& part, std::optional<std::int64_t> step) {
  std::vector<std::string> options;
  if (!part.empty()) options.push_back("--part=" + part);
  if (step) options.push_back(fmt::format("--step={}", *step));
  return Json::parse(cluster.export_from_disk(output, options));
}

std::function<void(std::string_view)> notes_to(Console& console) {
  return [&console](std::string_view text) { console.note(printable(text)); };
}

}  // namespace farsync::cli
