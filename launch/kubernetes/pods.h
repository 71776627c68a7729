// How pods and jobs are doing, and pods that last for one command.
#pragma once

#include <nlohmann/json.hpp>

#include "launch/kubernetes/kubectl.h"
#include "launch/kubernetes/tool.h"

namespace farsync::kubernetes {

// Of a pod, a Job or a RayJob.
bool has_ended(const Json& object);
bool has_succeeded(const Json& job);

// What keeps a pod from running: "Unschedulable: 0/3 nodes are available".
std::string trouble_of(const Json& pod);

// Gives up after `patience`, with `what` it waited for.
void await(const std::string& what, Seconds patience, const std::function<bool()>& done);

class TemporaryPod {
 public:
  // Makes it, under a name of its own.
  TemporaryPod(Kubectl kubectl, Json manifest, Say say);
  TemporaryPod(const TemporaryPod&) = delete;
  ~TemporaryPod();

  // Says why, whenever the reason for the wait changes.
  void await_running(Seconds patience) const;

  // What makes kubectl run this command in it.
  Words exec(const Words& command, const Words& flags = {}) const;

 private:
  void erase() const;

  HeldSignals held_;
  Kubectl kubectl_;
  Json pod_;
  Say say_;
};

}  // namespace farsync::kubernetes
