#include "launch/kubernetes/inventory.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/units.h"
#include "core/whole_file.h"
#include "core/words.h"
#include "launch/kubernetes/pods.h"

namespace farsync::kubernetes {
namespace {

constexpr char kClaim[] = "PersistentVolumeClaim";
constexpr char kOwner[] = "/metadata/annotations/farsync~1owner";
constexpr char kCluster[] = "/metadata/annotations/farsync~1cluster";
constexpr char kDigest[] = "/metadata/annotations/farsync~1digest";
constexpr char kSize[] = "/spec/resources/requests/storage";
constexpr Seconds kPodsGone{720};  // Longer than any pod's grace period.

std::string kind_of(const Json& object) { return text_at(object, "/kind"); }
bool is_job(const Json& object) { return kind_of(object).ends_with("Job"); }
bool is_going(const Json& object) {
  return !text_at(object, "/metadata/deletionTimestamp").empty();
}

std::vector<Json> all_objects_of(const Part& part) {
  const Json none = Json::object();
  std::vector<Json> objects = {part.object("v1", "Secret", none), part.object("v1", kClaim, none)};
  if (!part.region.empty()) {
    objects.push_back(part.object("ray.io/v1", "RayJob", none));
  } else {
    objects.push_back(part.object("batch/v1", "Job", none));
    objects.push_back(part.object("v1", "Service", none));
    objects.push_back(part.object("v1", "ConfigMap", none));
  }
  return objects;
}

std::string base64(std::string_view bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

Json secret_for(const Part& part, const std::filesystem::path& credentials) {
  Json body = {{"type", "kubernetes.io/tls"}};
  for (const char* file : {"ca.crt", "tls.crt", "tls.key"}) {
    body["data"][file] = base64(read_whole_file(credentials / file));
  }
  return part.object("v1", "Secret", body);
}

double bytes_in(const Json& claim) { return parse_bytes(text_at(claim, kSize) + "B"); }

// The pod that does a job's work, as its controller would make it.
Json main_pod_of(const Part& part, const Json& job) {
  const Json& spec = job["spec"];
  return part.object("v1", "Pod",
                     spec.contains("template")
                         ? spec["template"]
                         : spec["rayClusterSpec"]["workerGroupSpecs"][0]["template"]);
}

}  // namespace

Inventory::Inventory(Part part, std::filesystem::path credentials)
    : part_(std::move(part)),
      kubectl_(part_.hosting),
      credentials_(std::move(credentials)),
      owner_(fingerprint(read_whole_file(credentials_ / "ca.crt"))) {
  try {
    for (const Json& object : kubectl_.get(all_objects_of(part_))) found_[kind_of(object)] = object;
  } catch (const Error& error) {
    const bool no_kuberay = std::strstr(error.what(), R"(resource type "rayjob)") != nullptr;
    throw Error(error.cause(), fmt::format("cannot look for {}: {}{}", title(), error.what(),
                                           no_kuberay ? "; install KubeRay there" : ""));
  }
}

std::string Inventory::title() const { return part_.title() + " in " + kubectl_.place(); }

std::string Inventory::list() const {
  std::vector<std::string_view> kinds;
  kinds.reserve(found_.size());
  for (const auto& [kind, object] : found_) kinds.emplace_back(kind);
  return kinds.empty() ? "" : listed(kinds);
}

const Json* Inventory::find(const std::string& kind) const {
  const auto found = found_.find(kind);
  return found == found_.end() ? nullptr : &found->second;
}

const Json* Inventory::job() const { return find(part_.region.empty() ? "Job" : "RayJob"); }

// One with no owner was made from a dry run's manifests, or was given up for adoption.
bool Inventory::is_ours(const Json& object) const {
  const std::string owner = text_at(object, kOwner);
  return owner.empty() || owner == owner_;
}

void Inventory::check_usable() const {
  for (const auto& [kind, object] : found_) {
    if (!is_ours(object)) {
      refuse(
          "{} has {}, which belongs to a run named {} that was launched from another directory: "
          "give that one's --dir, or this run another name",
          kubectl_.place(), reference_to(object), in_quotes(part_.run_name));
    }
    if (is_going(object) && !is_job(object)) {
      fail("{} in {} is still being deleted: try again when it is gone", reference_to(object),
           kubectl_.place());
    }
  }
}

void Inventory::want(std::vector<Json> objects) {
  // A storage class is shared, and its settings cannot change.
  std::erase_if(objects, [this](const Json& object) {
    return kind_of(object) == "StorageClass" &&
           (find(kClaim) != nullptr || !kubectl_.get(std::vector<Json>(1, object)).empty());
  });
  objects.insert(objects.begin(), secret_for(part_, credentials_));
  for (Json& object : objects) {
    if (kind_of(object) == "StorageClass") continue;
    object[Json::json_pointer(kOwner)] = owner_;
    object[Json::json_pointer(kDigest)] = fingerprint(object.dump());
    const Json* claim = kind_of(object) == kClaim ? find(kClaim) : nullptr;
    if (claim != nullptr && bytes_in(*claim) > bytes_in(object)) {
      object[Json::json_pointer(kSize)] = text_at(*claim, kSize);  // A volume cannot shrink.
    }
  }
  wanted_ = std::move(objects);
}

// By digest, because controllers change what they are given: Kueue adds to a job's templates.
std::vector<Json> Inventory::changes() const {
  std::vector<Json> changes;
  for (const Json& object : wanted_) {
    const Json* found = find(kind_of(object));
    if (found == nullptr || text_at(*found, kDigest) != text_at(object, kDigest) ||
        text_at(*found, kOwner) != owner_ || has_ended(*found) || is_going(*found)) {
      changes.push_back(object);
    }
  }
  return changes;
}

bool Inventory::job_is_outdated() const {
  return job() != nullptr && std::ranges::any_of(changes(), is_job);
}

bool Inventory::is_current() const { return changes().empty(); }

std::string Inventory::rehearse() const {
  std::vector<Json> objects = changes(), pods;
  for (Json& object : objects) {
    if (!is_job(object)) continue;
    pods.push_back(main_pod_of(part_, object));
    if (job() != nullptr) object["metadata"]["name"] = "farsync-rehearsal";
  }
  try {
    kubectl_.rehearse(objects);
  } catch (const Error& error) {
    fail("{} would be refused, so nothing was changed: {}", title(), error.what());
  }
  try {
    kubectl_.rehearse(pods);
  } catch (const Error& error) {
    return error.what();  // It may be only for a quota that the old pods still hold.
  }
  return "";
}

void Inventory::erase(const std::string& kind) {
  if (const Json* object = find(kind)) kubectl_.erase(*object);
  found_.erase(kind);
}

void Inventory::end_job() { erase(part_.region.empty() ? "Job" : "RayJob"); }

void Inventory::await_pods_gone() const {
  await("the pods of " + title() + " to end", kPodsGone, [this] {
    return std::ranges::all_of(kubectl_.pods(part_.selector("coordinator,head,node")), has_ended);
  });
}

void Inventory::update() {
  for (const Json& object : changes()) {
    if (kind_of(object) == "Job") kubectl_.erase_pods(part_.selector("reader"));  // For the disk.
    kubectl_.apply(object);
    if (kind_of(object) != "StorageClass") found_[kind_of(object)] = object;
  }
}

// The claim goes once no pod uses it.
void Inventory::erase_volume() {
  const Json* claim = find(kClaim);
  if (claim == nullptr) return;
  const std::string volume = text_at(*claim, "/spec/volumeName");
  if (!volume.empty() && text_at(*claim, "/spec/storageClassName") == kRegionalClass) {
    kubectl_.run({"patch", "persistentvolume/" + volume,
                  R"(--patch={"spec":{"persistentVolumeReclaimPolicy":"Delete"}})"});
  }
  kubectl_.run({"delete", "--ignore-not-found", "--wait=false", reference_to(*claim)});
  found_.erase(kClaim);
}

// Two contexts may be one cluster, so what was made through another is not from here.
void Inventory::clear(bool disk) {
  const auto others = std::erase_if(found_, [this](const auto& found) {
    return !is_ours(found.second) || text_at(found.second, kCluster) != part_.hosting.cluster;
  });
  if (others > 0 && found_.empty()) return;
  kubectl_.erase_pods(part_.selector("reader,shell"));
  end_job();
  if (others == 0) await_pods_gone();
  for (const char* kind : {"Service", "ConfigMap", "Secret"}) erase(kind);
  if (disk) erase_volume();
}

}  // namespace farsync::kubernetes
