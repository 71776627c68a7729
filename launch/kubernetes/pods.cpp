#include "launch/kubernetes/pods.h"

#include <algorithm>

#include "core/error.h"
#include "core/random_id.h"
#include "core/units.h"

namespace farsync::kubernetes {
namespace {

constexpr Seconds kFirstPause{0.1}, kLongestPause{2};

Json list_at(const Json& object, const char* path) {
  const Json::json_pointer pointer(path);
  return object.contains(pointer) ? object[pointer] : Json::array();
}

bool has_condition(const Json& object, std::string_view type) {
  const Json conditions = list_at(object, "/status/conditions");
  return std::any_of(conditions.begin(), conditions.end(), [&](const Json& condition) {
    return text_at(condition, "/type") == type && text_at(condition, "/status") == "True";
  });
}

std::string reason_at(const Json& object, const std::string& path) {
  const std::string message = text_at(object, path + "/message");
  return text_at(object, path + "/reason") + (message.empty() ? "" : ": " + message);
}

}  // namespace

bool has_succeeded(const Json& job) {
  return has_condition(job, "Complete") || has_condition(job, "SuccessCriteriaMet");
}

bool has_ended(const Json& object) {
  const std::string state =
      text_at(object, "/status/phase") + text_at(object, "/status/jobDeploymentStatus");
  return state == "Succeeded" || state == "Complete" || state == "Failed" ||
         state == "ValidationFailed" || has_succeeded(object) || has_condition(object, "Failed") ||
         has_condition(object, "FailureTarget");
}

std::string trouble_of(const Json& pod) {
  std::vector<std::string> reasons = {reason_at(pod, "/status")};
  for (const Json& condition : list_at(pod, "/status/conditions")) {
    if (text_at(condition, "/type") == "PodScheduled") reasons.push_back(reason_at(condition, ""));
  }
  for (const char* list : {"/status/initContainerStatuses", "/status/containerStatuses"}) {
    for (const Json& container : list_at(pod, list)) {
      reasons.push_back(reason_at(container, "/state/waiting"));
      reasons.push_back(reason_at(container, "/state/terminated"));
    }
  }
  std::erase(reasons, "");
  return reasons.empty() ? text_at(pod, "/status/phase") : reasons.front();
}

void await(const std::string& what, Seconds patience, const std::function<bool()>& done) {
  const Time deadline = monotonic_now() + patience;
  for (Seconds pause = kFirstPause; !done(); pause = std::min(2 * pause, kLongestPause)) {
    if (monotonic_now() > deadline) fail("waited {} for {}", format_duration(patience), what);
    pause_for(pause);
  }
}

TemporaryPod::TemporaryPod(Kubectl kubectl, Json manifest, Say say)
    : kubectl_(std::move(kubectl)), pod_(std::move(manifest)), say_(std::move(say)) {
  pod_["metadata"]["name"] =
      fmt::format("{}-{:08x}", text_at(pod_, "/metadata/name"), random_id() >> 32);
  try {
    kubectl_.apply(pod_);
  } catch (const Error& error) {
    if (error.cause() == Error::Cause::interrupted) erase();  // It may have been made.
    throw;
  }
}

TemporaryPod::~TemporaryPod() { erase(); }

void TemporaryPod::erase() const try {
  kubectl_.run({"delete", "--ignore-not-found", "--wait=false", reference_to(pod_)});
} catch (const Error& error) {
  say_(fmt::format("warning: {} is left in {}: {}", reference_to(pod_), kubectl_.place(),
                   error.what()));
}

void TemporaryPod::await_running(Seconds patience) const {
  const std::string name = reference_to(pod_);
  std::string said;
  await(name + " to start", patience, [&] {
    const std::vector<Json> found = kubectl_.get(std::vector<Json>(1, pod_));
    if (found.empty()) fail("{} was deleted before it started", name);
    if (text_at(found[0], "/status/phase") == "Running") return true;
    const std::string trouble = trouble_of(found[0]);
    if (has_ended(found[0])) fail("{} did not start: {}", name, trouble);
    if (std::exchange(said, trouble) != trouble) {
      say_(fmt::format("waiting for {}: {}", name, trouble));
    }
    return false;
  });
}

Words TemporaryPod::exec(const Words& command, const Words& flags) const {
  Words words = {"exec", reference_to(pod_),
                 "--container=" + text_at(pod_, "/spec/containers/0/name")};
  words.insert(words.end(), flags.begin(), flags.end());
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

}  // namespace farsync::kubernetes
