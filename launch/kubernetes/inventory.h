// What a cluster holds of one part of a run, and the changes that bring that to what is wanted.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "launch/kubernetes/kubectl.h"

namespace farsync::kubernetes {

class Inventory {
 public:
  // Asks the cluster. `credentials` are the part's own, and their authority tells this run's
  // objects from those of another with the same name.
  Inventory(Part part, std::filesystem::path credentials);

  const Part& part() const { return part_; }
  std::string title() const;  // "region eu in namespace default of cluster eu"
  std::string list() const;   // "RayJob and Secret"

  const Json* find(const std::string& kind) const;
  const Json* job() const;

  // Refuses a part that has an object which another launch made, or which is on its way out.
  void check_usable() const;

  // Sets what it should hold besides its Secret. The rest goes by this.
  void want(std::vector<Json> objects);

  // A job cannot be changed or started again, only replaced.
  bool job_is_outdated() const;
  bool is_current() const;

  // Has the cluster check what would be sent. Returns what it has against the job's pods, which it
  // would otherwise tell only the job's controller.
  std::string rehearse() const;

  // Its pods drain after this has returned.
  void end_job();
  void await_pods_gone() const;

  // Sends what is missing or differs.
  void update();

  // Erases all that this launch made here, but for the volume unless `disk`.
  void clear(bool disk);

 private:
  std::vector<Json> changes() const;
  bool is_ours(const Json& object) const;
  void erase(const std::string& kind);
  void erase_volume();

  Part part_;
  Kubectl kubectl_;
  std::filesystem::path credentials_;
  std::string owner_;
  std::map<std::string, Json> found_;  // By kind.
  std::vector<Json> wanted_;
};

}  // namespace farsync::kubernetes
