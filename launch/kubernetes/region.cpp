#include "launch/kubernetes/region.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/words.h"
#include "launch/kubernetes/machine.h"
#include "launch/ray/job.h"

namespace farsync::kubernetes {
namespace {

constexpr int kDrainSeconds = 600;  // To save, and to hand in its work.
constexpr int kShellSeconds = 12 * 3600;

// A state has the weights, the anchor and an optimizer's two moments, with room for the trainer's.
constexpr double kStateBytesPerParameter = 20;
constexpr double kLeastFilestore = 0x1p40;

// What every pod of the region needs, if its nodes do, to pull the image and to be admitted.
constexpr const char* kSharedWithNodes[] = {"imagePullSecrets", "serviceAccountName",
                                            "priorityClassName"};

// KubeRay takes the first container for Ray's, and runs `ray start` after its arguments.
Json node_template(const Part& part, const RegionSettings& region) {
  Json pod = fill(R"(
    metadata:
      labels: <labels>
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      priorityClassName: <priority>
      terminationGracePeriodSeconds: <grace>
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: node
          image: <image>
          lifecycle: {preStop: {exec: {command: <drain>}}}
          volumeMounts:
            - {name: credentials, mountPath: <credentials>, readOnly: true}
            - {name: state, mountPath: <state_dir>, subPath: <folder>}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: credentials, secret: {secretName: <name>, defaultMode: 0440}}
        - {name: state, persistentVolumeClaim: {claimName: <claim>}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
  )",
                  {{"labels", part.labels("node")},
                   {"priority", part.hosting.priority_class},
                   {"grace", kDrainSeconds},
                   {"image", part.hosting.image},
                   {"drain", ray::kDrainCommand},
                   {"credentials", kCredentialsPath},
                   {"state_dir", state_dir_of(region)},
                   {"folder", part.hosting.volume_claim.empty() ? "" : part.name},
                   {"name", part.name},
                   {"claim", part.claim_name()}});
  patch(pod, machine_for(region));
  return part.customised(pod);
}

// A small pod beside the nodes, off the GPU machines.
Json helper_template(const Part& part, std::string_view role, const Json& node, int cores,
                     std::string_view memory) {
  Json pod = fill(R"(
    metadata:
      labels: <labels>
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      containers:
        - name: <role>
          image: <image>
          resources:
            requests: {cpu: <cores>, memory: <memory>}
            limits: {cpu: <cores>, memory: <memory>}
  )",
                  {{"labels", part.labels(role)},
                   {"role", role},
                   {"image", text_at(node, "/spec/containers/0/image")},
                   {"cores", std::to_string(cores)},
                   {"memory", memory}});
  for (const char* key : kSharedWithNodes) {
    if (node["spec"].contains(key)) pod["spec"][key] = node["spec"][key];
  }
  return pod;
}

// The driver is here, and the nodes' supervisors end with it. So it must outlast their drain,
// whether the pod is deleted or the job is stopped.
Json head_template(const Part& part, const Json& node) {
  Json pod = helper_template(part, "head", node, 2, "8Gi");
  patch(pod, fill(R"(
    spec:
      terminationGracePeriodSeconds: <grace>
      containers:
        - name: head
          env: [{name: RAY_JOB_STOP_WAIT_TIME_S, value: <wait>}]
          lifecycle: {preStop: {exec: {command: <drain>}}}
  )",
                  {{"grace", kDrainSeconds},
                   {"wait", std::to_string(kDrainSeconds)},
                   {"drain", ray::kDrainCommand}}));
  return pod;
}

// Kueue admits only a RayJob that has its own cluster, of a fixed size, and shuts it down. No
// tensor goes through Ray, so its object store is small. Whoever can submit a job can read the
// region's key, so that takes a token, which KubeRay makes if Ray is said to be 2.52 or newer.
Json ray_job(const Part& part, const RegionSettings& region, const std::string& entrypoint) {
  const Json node = node_template(part, region);
  Json submitter = helper_template(part, "submitter", node, 1, "1Gi");
  submitter["spec"]["restartPolicy"] = "Never";
  return part.object("ray.io/v1", "RayJob",
                     fill(R"(
    metadata:
      labels: {kueue.x-k8s.io/queue-name: <queue>}
      annotations: {farsync/env: <env>}
    spec:
      entrypoint: <entrypoint>
      suspend: <queued>
      shutdownAfterJobFinishes: true
      backoffLimit: 2
      submitterPodTemplate: <submitter>
      rayClusterSpec:
        authOptions: {mode: token}
        rayVersion: 2.52.0
        headGroupSpec:
          rayStartParams: {num-cpus: "0", num-gpus: "0", object-store-memory: "200000000"}
          template: <head>
        workerGroupSpecs:
          - groupName: nodes
            replicas: <nodes>
            minReplicas: <nodes>
            maxReplicas: <nodes>
            rayStartParams: {object-store-memory: "200000000"}
            template: <node>
  )",
                          {{"queue", region.queue},
                           // Ranks get these from the coordinator, but only as they start.
                           {"env", fingerprint(Json(region.env).dump())},
                           {"entrypoint", entrypoint},
                           {"queued", region.queue.empty() ? Json() : Json(true)},
                           {"submitter", submitter},
                           {"head", head_template(part, node)},
                           {"nodes", region.nodes},
                           {"node", node}}));
}

// Kubernetes expands $(NAME) in a variable's value, and reads $$ as $.
std::string unexpanded(std::string_view text) {
  std::string result;
  for (const char c : text) result.append(c == '$' ? 2 : 1, c);
  return result;
}

}  // namespace

std::string state_dir_of(const RegionSettings& region) {
  if (region.state_dir.empty()) return "/state";
  const auto path = std::filesystem::path(region.state_dir).lexically_normal();
  if (!path.is_absolute() || !path.has_relative_path()) {
    refuse(
        R"(region {} has state_dir = {}, where no volume can be mounted: give a path like "/state")",
        region.name, in_quotes(region.state_dir));
  }
  return region.state_dir;
}

std::vector<Json> region_objects(const Launch& launch, const RegionSettings& region,
                                 const Endpoint& coordinator) {
  const RunFile& run = launch.run;
  const Part part(run, region);
  std::vector<Json> objects;
  if (part.hosting.volume_claim.empty()) {
    const double states = kStateBytesPerParameter * (run.checkpoint.keep + 1) *
                          static_cast<double>(run.model.parameters.value_or(0));
    objects.push_back(
        part.claim("ReadWriteMany", "standard-rwx", std::max(states, kLeastFilestore)));
  }
  RegionSettings mounted = region;
  mounted.state_dir = state_dir_of(region);
  objects.push_back(ray_job(part, region,
                            ray::entrypoint({.region = mounted,
                                             .coordinator = coordinator,
                                             .credentials = kCredentialsPath,
                                             .command = launch.command,
                                             .wait = run.coordinator.wait,
                                             .set_aside = run.failures.set_aside})));
  return objects;
}

// With the region's credentials, a script that was tried out here would replace the region.
Json shell_pod(const RunFile& run, const RegionSettings& region) {
  const Part part(run, region);
  Json pod = node_template(part, region);
  patch(pod, fill(R"(
    metadata: {labels: {farsync/role: shell, kueue.x-k8s.io/queue-name: <queue>}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: node
          command: [sleep]
          args: [<seconds>]
          volumeMounts: [{mountPath: <credentials>, $patch: delete}]
      volumes: [{name: credentials, $patch: delete}]
  )",
                  {{"queue", region.queue},
                   {"seconds", std::to_string(kShellSeconds)},
                   {"credentials", kCredentialsPath}}));
  Json& container = pod["spec"]["containers"][0];
  container.erase("lifecycle");
  for (const auto& [name, value] : region.env) {
    patch(container["env"], Json::array({{{"name", name}, {"value", unexpanded(value)}}}));
  }
  return part.object("v1", "Pod", pod);
}

std::vector<std::string> in_shell_pod(const RunFile& run, const RegionSettings& region,
                                      const std::vector<std::string>& command) {
  const std::string setup =
      text_at(node_template(Part(run, region), region), "/spec/containers/0/args/0");
  std::vector<std::string> words = {"bash", "-c", setup + "\nexec \"$@\"", "bash"};
  words.insert(words.end(), command.begin(), command.end());
  if (command.empty()) words.emplace_back("bash");
  return words;
}

}  // namespace farsync::kubernetes
