// One Ray cluster, through the HTTP API of its dashboard. Every call blocks, has a deadline, and
// fails with the cluster's URL. The user's Ray token, if there is one, goes with each.
#pragma once

#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "core/time.h"

namespace farsync::ray {

struct Url {
  std::string origin;  // "http://head:8265"
  std::string host;    // Without brackets.
  std::string path;    // If it is behind a proxy. No slash at its end.

  static Url parse(std::string_view text);  // Refuses anything but an http or https URL.
  std::string text() const { return origin + path; }
};

struct JobState {
  std::string status;  // PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED.
  std::string message;
  std::map<std::string, std::string> metadata;
  std::string node_id, node_address;  // Where its driver runs, once it does.
  Seconds end_time{};                 // Since 1970, by its cluster's clock.

  bool has_ended() const { return status != "PENDING" && status != "RUNNING"; }
};

class JobsApi {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  explicit JobsApi(Url url) : url_(std::move(url)) {}

  const Url& url() const { return url_; }

  std::optional<JobState> find(const std::string& id) const;
  void upload(const std::string& package, const std::string& bytes) const;
  void submit(const nlohmann::ordered_json& request) const;

  // `stop` sends SIGTERM and returns. `erase` waits for the job to end, and has Ray forget it.
  void stop(const std::string& id) const;
  void erase(const std::string& id, Seconds patience) const;

  std::string log(const std::string& id) const;
  void follow_log(const std::string& id, const Sink& sink) const;  // Until the job ends.

  // The first thing that `look` makes of the job's log. Fails with the log's end if the job ends
  // first, and calls the job `what`.
  std::string await(const std::string& id, std::string_view what, Seconds patience,
                    const std::function<std::optional<std::string>(std::string_view)>& look) const;

  // A file in that node's log directory.
  void download(const std::string& node_id, const std::string& name, const Sink& sink) const;

 private:
  Url url_;
};

}  // namespace farsync::ray
