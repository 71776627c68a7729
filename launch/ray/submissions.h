// The Ray jobs that make up a launch: one for the coordinator, and one for each region.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "launch/launched.h"
#include "launch/ray/jobs_api.h"
#include "wan/endpoint.h"

namespace farsync::ray {

// For how long a job that is stopped may hand in its work.
inline constexpr Seconds kStopGrace{120};

// Where one job is. Its id depends only on the names of the run and the region.
struct Post {
  std::string region;  // Empty for the coordinator.
  JobsApi api;
  std::string id;

  Post(const RunFile& run, std::string region, std::string_view cluster);
  std::string role() const { return region.empty() ? "the coordinator" : "region " + region; }
};

// Fills in every `cluster` that the run file leaves out.
RunFile with_clusters(RunFile run);

// The coordinator's comes first.
std::vector<Post> posts_of(const RunFile& run);

// The run's directory on the head node.
std::string directory_of(const RunFile& run);

// The run file's address, or else the host of the coordinator's cluster.
Endpoint coordinator_address(const RunFile& run);

// Whether regions need the head node's own address instead, since only this machine knows it so.
bool needs_head_address(const RunFile& run);

// What the Jobs API is sent, but for the job's files and what depends on them.
nlohmann::ordered_json outline(const Launch& launch, const Post& post, const Endpoint& coordinator);

// A job with its files.
class Submission {
 public:
  Submission(const Launch& launch, Post post, const Endpoint& coordinator);

  bool matches(const JobState& job) const;  // Whether sending this would change nothing.
  void send() const;

 private:
  Post post_;
  std::string package_, archive_;
  nlohmann::ordered_json request_;
};

// False for the job of another run that has the same name.
bool belongs_to(const Launch& launch, const JobState& job);

}  // namespace farsync::ray
