#include "launch/kubernetes/coordinator.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compression/codes.h"
#include "core/error.h"
#include "core/layout.h"
#include "launch/kubernetes/region.h"
#include "sims/costs.h"

namespace farsync::kubernetes {
namespace {

constexpr int kMetricsPort = 9090;
constexpr int kReaderSeconds = 12 * 3600;
constexpr double kGiB = 0x1p30;

// The coordinator exits with 1 both when the run has failed and on SIGTERM. Only after the second
// should another take its place.
constexpr char kTellSigtermApart[] =
    R"(trap 'kill $!; wait; exit 143' TERM; farsync coordinator "$@" & wait $!)";

struct Size {
  int cores = 0;
  double memory_bytes = 0, disk_bytes = 0;
};

Size size_for(RunFile run) {
  if (!run.model.parameters) run.model.parameters = kAssumedParameters;
  const auto parameters = static_cast<double>(*run.model.parameters);
  const auto coded = [&](Codec codec) {
    return parameters * static_cast<double>(format_of(codec).bytes()) / kBlockValues;
  };

  double steps = 0;  // Between two snapshots, at the pace of the fastest region.
  for (const RegionSettings& region : run.regions) {
    const auto* time = std::get_if<Seconds>(&run.checkpoint.every);
    steps = std::max(
        steps, time != nullptr ? *time / region.step_time.value_or(Seconds{1})
                               : static_cast<double>(std::get<std::int64_t>(run.checkpoint.every)));
  }
  const double log = std::ceil(steps / static_cast<double>(run.sync.every)) *
                     static_cast<double>(run.regions.size()) * coded(run.sync.codec);
  const double snapshot = 12 * parameters, exported = 4 * parameters;
  const int milestones = run.checkpoint.keep_every ? 20 : 0;
  const double disk =
      (run.checkpoint.keep + 2) * (snapshot + log) + milestones * snapshot + exported;

  // While a snapshot is written, the chunks that a merge reaches first are held twice.
  return {run.coordinator.cores.value_or(static_cast<int>(std::clamp(parameters / 5e8, 4.0, 32.0))),
          run.coordinator.hosting.memory_bytes.value_or(2 * sims::coordinator_memory_bytes(run) +
                                                        2 * kGiB),
          std::max(1.25 * disk, 200 * kGiB)};
}

// Where things are placed is left out, so that moving a region does not restart the coordinator.
std::string run_file_of(RunFile run) {
  run.coordinator.hosting = {};
  run.coordinator.address.clear();
  for (RegionSettings& region : run.regions) {
    region.state_dir = state_dir_of(region);
    region.hosting = {};
    region.cores.reset();
    region.queue.clear();
    region.networks.clear();
  }
  return to_toml(run);
}

bool has_regional_disk(const Part& part) {
  return part.hosting.storage_class.empty() && part.hosting.volume_claim.empty();
}

// All the cluster's runs share it. A disk of this class survives its claim, and so its namespace.
Json regional_class() {
  return fill(R"(
    apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: <name>, labels: {app.kubernetes.io/managed-by: farsync}}
    provisioner: pd.csi.storage.gke.io
    parameters: {type: pd-ssd, replication-type: regional-pd}
    reclaimPolicy: Retain
    volumeBindingMode: WaitForFirstConsumer
    allowVolumeExpansion: true
  )",
              {{"name", kRegionalClass}});
}

// A machine of that size, with the disk.
Json disk_template(const Part& part, const Size& size) {
  Json pod = fill(R"(
    metadata:
      labels: <labels>
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      restartPolicy: Never
      priorityClassName: <priority>
      automountServiceAccountToken: false
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: coordinator
          image: <image>
          resources:
            requests: {cpu: <cores>, memory: <memory>}
            limits: {cpu: <cores>, memory: <memory>}
          volumeMounts: [{name: disk, mountPath: <disk>, subPath: <folder>}]
      volumes: [{name: disk, persistentVolumeClaim: {claimName: <claim>}}]
  )",
                  {{"labels", part.labels("coordinator")},
                   {"priority", part.hosting.priority_class},
                   {"image", part.hosting.image},
                   {"cores", std::to_string(size.cores)},
                   {"memory", quantity(size.memory_bytes)},
                   {"disk", kDiskPath},
                   {"folder", part.hosting.volume_claim.empty() ? "" : part.name},
                   {"claim", part.claim_name()}});
  if (!has_regional_disk(part)) return pod;
  // No other machines can attach a regional persistent disk.
  pod["spec"]["affinity"] = fill(R"(
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: cloud.google.com/machine-family, operator: In, values: [n2, n2d, n1, e2]}
  )");
  return pod;
}

// Replaying a long log may take all of `coordinator.wait`.
Json coordinator_template(const Part& part, const RunFile& run, const Size& size) {
  Json pod = disk_template(part, size);
  const Json arguments = {"/etc/farsync/run/run.toml",
                          "--dir",
                          kRunPath,
                          "--listen",
                          fmt::format("0.0.0.0:{}", kCoordinatorPort),
                          "--metrics",
                          fmt::format("0.0.0.0:{}", kMetricsPort),
                          "--page",
                          "127.0.0.1:8080",
                          "--credentials",
                          kCredentialsPath};
  patch(pod, fill(R"(
    metadata: {annotations: {farsync/run-file: <run_file>}}
    spec:
      terminationGracePeriodSeconds: 120
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
        - name: coordinator
          command: [sh, -c, <script>, sh]
          args: <arguments>
          ports: [{name: farsync, containerPort: <port>}, {name: metrics, containerPort: <metrics>}]
          startupProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, failureThreshold: <tries>}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 12}
          volumeMounts:
            - {name: credentials, mountPath: <credentials>, readOnly: true}
            - {name: run-file, mountPath: /etc/farsync/run, readOnly: true}
      volumes:
        - {name: credentials, secret: {secretName: <name>, defaultMode: 0440}}
        - {name: run-file, configMap: {name: <name>}}
  )",
                  {{"run_file", fingerprint(run_file_of(run))},
                   {"script", kTellSigtermApart},
                   {"arguments", arguments},
                   {"port", kCoordinatorPort},
                   {"metrics", kMetricsPort},
                   {"tries", 30 + static_cast<int>(run.coordinator.wait / Seconds{2})},
                   {"credentials", kCredentialsPath},
                   {"name", part.name}}));
  return part.customised(pod);
}

// Losing its machine costs it no attempt. A crash costs one, and a verdict ends it.
Json job(const Part& part, const Json& pod) {
  return part.object("batch/v1", "Job",
                     fill(R"(
    spec:
      backoffLimit: 10
      podFailurePolicy:
        rules:
          - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
          - {action: Ignore, onExitCodes: {containerName: coordinator, operator: In, values: [143]}}
          - {action: FailJob, onExitCodes: {containerName: coordinator, operator: In, values: [1, 2]}}
      template: <pod>
  )",
                          {{"pod", pod}}));
}

Json load_balancer(const Part& part) {
  return part.object("v1", "Service",
                     fill(R"(
    metadata:
      annotations:
        networking.gke.io/load-balancer-type: Internal
        networking.gke.io/internal-load-balancer-allow-global-access: "true"
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      selector: {farsync/part: <name>, farsync/role: coordinator}
      ports: [{name: farsync, port: <port>, targetPort: <port>}]
  )",
                          {{"name", part.name}, {"port", kCoordinatorPort}}));
}

}  // namespace

std::vector<Json> coordinator_objects(const RunFile& run) {
  const Part part(run);
  const Size size = size_for(run);
  std::vector<Json> objects;
  if (has_regional_disk(part)) objects.push_back(regional_class());
  if (part.hosting.volume_claim.empty()) {
    objects.push_back(part.claim("ReadWriteOnce", kRegionalClass, size.disk_bytes));
  }
  objects.push_back(part.object("v1", "ConfigMap",
                                fill("data: {run.toml: <text>}", {{"text", run_file_of(run)}})));
  objects.push_back(load_balancer(part));
  objects.push_back(job(part, coordinator_template(part, run, size)));
  return objects;
}

// It is made from the coordinator's own pod, as that is what the run file's patch was written for.
Json reader_pod(const RunFile& run, bool replays) {
  const Part part(run);
  Json pod = coordinator_template(part, run, size_for(run));
  Json& container = pod["spec"]["containers"][0];
  for (const char* key : {"ports", "startupProbe", "readinessProbe", "livenessProbe"}) {
    container.erase(key);
  }
  patch(pod,
        fill(R"(
    metadata: {labels: {farsync/role: reader}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: coordinator
          command: [sleep]
          args: [<seconds>]
          resources: {requests: <amounts>, limits: <amounts>}
          volumeMounts:
            - {mountPath: <credentials>, $patch: delete}
            - {mountPath: /etc/farsync/run, $patch: delete}
      volumes: [{name: credentials, $patch: delete}, {name: run-file, $patch: delete}]
  )",
             {{"seconds", std::to_string(kReaderSeconds)},
              {"amounts", fill("{cpu: '1', memory: <memory>}", {{"memory", replays ? "" : "1Gi"}})},
              {"credentials", kCredentialsPath}}));
  return part.object("v1", "Pod", pod);
}

}  // namespace farsync::kubernetes
