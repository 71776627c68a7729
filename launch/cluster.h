// The clusters that hold one launched run: what Kubernetes and Ray both do for it. They place its
// coordinator and its nodes' supervisors, and know nothing of rounds.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launched.h"
#include "wan/endpoint.h"

namespace farsync {

// Takes one line for the user.
using Say = std::function<void(std::string_view)>;

// The way from this machine to a running coordinator.
struct Route {
  Endpoint address;
  std::shared_ptr<void> tunnel;  // What keeps that address open, if anything must.
};

struct LogRequest {
  std::string region;  // One of the run's, or empty for the coordinator.
  bool follow = false;
};

class Cluster {
 public:
  virtual ~Cluster() = default;

  // What `launch` would send, as YAML documents with no secret. It asks no cluster, and reads and
  // writes no file.
  virtual std::string manifests() = 0;

  // Starts what is missing or has ended, replaces what has changed, and leaves the rest alone.
  // `earlier` is the directory's last launch, and the credentials are there. It calls `record`
  // before its first change, so that `remove` can undo a launch that fails halfway.
  virtual void launch(const std::optional<Launch>& earlier) = 0;

  // Nothing if the coordinator is not running.
  virtual std::optional<Route> reach_coordinator() = 0;

  // These run `status` and `export` where the coordinator's directory is. The first returns what
  // that prints. The second brings the file to `output`, whole or not at all, and returns what
  // `export --json` printed; `options` are as in {"--step=100"}.
  virtual std::string status_from_disk(bool json) = 0;
  virtual std::string export_from_disk(const std::filesystem::path& output,
                                       const std::vector<std::string>& options) = 0;

  virtual void logs(const LogRequest& request, const Say& print) = 0;

  // Runs `command`, or else a shell, on this terminal and on a new node like the region's own.
  // Returns its exit status.
  virtual int shell(const RegionSettings& region, const std::vector<std::string>& command) = 0;

  // Ends all that `launch` started. What the run has stored stays, unless `disks`.
  virtual void remove(bool disks) = 0;
};

std::unique_ptr<Cluster> open_cluster(Launch launch, Say say);

}  // namespace farsync
