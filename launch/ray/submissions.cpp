#include "launch/ray/submissions.h"

#include <xxhash.h>

#include <algorithm>

#include "core/whole_file.h"
#include "launch/ray/job.h"
#include "launch/ray/package.h"
#include "wan/credentials.h"

namespace farsync::ray {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kDefaultPort = 7000;
constexpr char kLocalCluster[] = "http://127.0.0.1:8265";

// Within a job's package. The hyphen keeps Python from taking the folder for a module.
constexpr char kCredentials[] = "farsync-job/credentials", kRunFile[] = "farsync-job/run.toml";

// A job's metadata.
constexpr char kOwner[] = "farsync.owner", kDigest[] = "farsync.digest";

std::string digest_of(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

// The name itself if it is fit for a URL and a path, and otherwise one that no other name gives.
std::string safe_name(const RunFile& run) {
  constexpr std::size_t kMaxLength = 63;
  std::string name = run.name.substr(0, kMaxLength);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, '-');
  return name == run.name && !name.empty() ? name : name + "-" + digest_of(run.name).substr(0, 8);
}

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

Endpoint listening_address(const Launch& launch, const Endpoint& coordinator) {
  if (!launch.run.coordinator.address.empty() && is_loopback(coordinator.host)) return coordinator;
  return {coordinator.host.find(':') == std::string::npos ? "0.0.0.0" : "::", coordinator.port};
}

std::string entrypoint_of(const Launch& launch, const Post& post, const Endpoint& coordinator) {
  const RunFile& run = launch.run;
  if (post.region.empty()) {
    return entrypoint(CoordinatorJob{kRunFile, directory_of(run),
                                     listening_address(launch, coordinator), kCredentials});
  }
  return entrypoint(RegionJob{*std::ranges::find(run.regions, post.region, &RegionSettings::name),
                              coordinator, kCredentials, launch.command, run.coordinator.wait,
                              run.failures.set_aside});
}

// Each directory has an authority of its own.
std::string owner_of(const Launch& launch) {
  const Identity anybody{Identity::Kind::operator_};
  return digest_of(read_whole_file(credentials_of(launch.credentials(), anybody) / "ca.crt"));
}

}  // namespace

Post::Post(const RunFile& run, std::string region, std::string_view cluster)
    : region(std::move(region)),
      api(Url::parse(cluster)),
      id(fmt::format("farsync.{}.{}{}", safe_name(run),
                     this->region.empty() ? "coordinator" : "region.", this->region)) {}

RunFile with_clusters(RunFile run) {
  const char* variable = std::getenv("RAY_ADDRESS");  // It may name Ray's other protocols.
  const bool usable = variable != nullptr && std::string_view(variable).starts_with("http");
  for (RegionSettings& region : run.regions) {
    if (region.hosting.cluster.empty()) region.hosting.cluster = usable ? variable : kLocalCluster;
  }
  std::string& own = run.coordinator.hosting.cluster;
  if (own.empty()) own = run.regions.front().hosting.cluster;
  return run;
}

std::vector<Post> posts_of(const RunFile& run) {
  std::vector<Post> posts{{run, "", run.coordinator.hosting.cluster}};
  for (const RegionSettings& region : run.regions) {
    posts.emplace_back(run, region.name, region.hosting.cluster);
  }
  return posts;
}

std::string directory_of(const RunFile& run) {
  const std::string& given = run.coordinator.state_dir;
  return given.empty() ? "~/farsync/" + safe_name(run) : given;
}

Endpoint coordinator_address(const RunFile& run) {
  if (!run.coordinator.address.empty()) return Endpoint::parse(run.coordinator.address);
  return {Url::parse(run.coordinator.hosting.cluster).host, kDefaultPort};
}

bool needs_head_address(const RunFile& run) {
  return run.coordinator.address.empty() && is_loopback(coordinator_address(run).host);
}

Json outline(const Launch& launch, const Post& post, const Endpoint& coordinator) {
  const std::string grace = fmt::to_string(kStopGrace.count());
  return {{"submission_id", post.id},
          {"entrypoint", entrypoint_of(launch, post, coordinator)},
          {"runtime_env", {{"env_vars", {{"RAY_JOB_STOP_WAIT_TIME_S", grace}}}}}};
}

Submission::Submission(const Launch& launch, Post post, const Endpoint& coordinator)
    : post_(std::move(post)), request_(outline(launch, post_, coordinator)) {
  using Kind = Identity::Kind;
  const Identity holder{post_.region.empty() ? Kind::coordinator : Kind::region, post_.region};
  const auto credential = [&](const char* name) -> PackedFile {
    return {fmt::format("{}/{}", kCredentials, name),
            read_whole_file(credentials_of(launch.credentials(), holder) / name)};
  };
  std::vector<PackedFile> files{credential("ca.crt"), credential("tls.crt")};
  if (post_.region.empty()) files.push_back({kRunFile, to_toml(launch.run)});

  // The name is public, so it does not depend on the key, which the certificate stands for.
  package_ = fmt::format("_ray_pkg_{}.zip", digest_of(zip(files)));
  files.push_back(credential("tls.key"));
  archive_ = zip(files);
  request_["runtime_env"]["py_modules"] = Json::array({"gcs://" + package_});
  request_["metadata"] = Json{{kOwner, owner_of(launch)}, {kDigest, digest_of(request_.dump())}};
}

bool Submission::matches(const JobState& job) const {
  const auto found = job.metadata.find(kDigest);
  return found != job.metadata.end() && request_["metadata"][kDigest] == found->second;
}

void Submission::send() const {
  post_.api.upload(package_, archive_);
  post_.api.submit(request_);
}

bool belongs_to(const Launch& launch, const JobState& job) {
  if (job.has_ended() && job.metadata.empty()) return true;  // Ray has brought back a deleted one.
  const auto found = job.metadata.find(kOwner);
  return found != job.metadata.end() && found->second == owner_of(launch);
}

}  // namespace farsync::ray
