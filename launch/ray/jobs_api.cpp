#include "launch/ray/jobs_api.h"

#include <httplib.h>

#include <algorithm>
#include <future>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/error.h"
#include "core/units.h"
#include "core/whole_file.h"
#include "core/words.h"

namespace farsync::ray {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::chrono::seconds kConnecting{10}, kAnswering{120};
constexpr std::chrono::hours kLongestSilence{24 * 7};  // Of a log that is followed.
constexpr Seconds kPoll{0.25}, kSlowPoll{1}, kSettling{5};
constexpr int kOk = 200, kUnauthorized = 401, kForbidden = 403, kNotFound = 404;

std::string_view last_line(std::string_view text) {
  constexpr std::size_t kMaxBytes = 1000;
  text = trim(text);
  text.remove_prefix(text.rfind('\n') + 1);
  if (text.starts_with(kErrorPrefix)) text.remove_prefix(kErrorPrefix.size());
  return text.substr(0, kMaxBytes);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Where Ray's own clients look.
std::string find_token() {
  if (lowercase(variable("RAY_AUTH_MODE")) == "disabled") return "";
  if (std::string token = variable("RAY_AUTH_TOKEN"); !token.empty()) return token;
  if (const std::string file = variable("RAY_AUTH_TOKEN_PATH"); !file.empty()) {
    return read_whole_file(file);
  }
  const std::string file = variable("HOME") + "/.ray/auth_token";
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? read_whole_file(file) : "";
}

class Connection {
 public:
  explicit Connection(const Url& url) : url_(url), client_(url.origin) {
    client_.set_connection_timeout(kConnecting);
    client_.set_read_timeout(kAnswering);
    client_.set_write_timeout(kAnswering);
    if (const std::string token(trim(find_token())); !token.empty()) {
      client_.set_bearer_token_auth(token);
    }
  }

  httplib::Client* operator->() { return &client_; }

  std::string path(std::string_view rest) const {
    return fmt::format("{}/api/{}", url_.path, rest);
  }

  // The body of an answer that says "OK". Ray's others hold a Python traceback.
  std::string check(const httplib::Result& result, std::string_view task) const {
    if (!result) {
      fail("cannot {}: no answer from the Ray cluster at {} ({})", task, url_.text(),
           lowercase(httplib::to_string(result.error())));
    }
    if (result->status == kUnauthorized || result->status == kForbidden) {
      fail(
          "cannot {}: the Ray cluster at {} does not let this user in: set RAY_AUTH_TOKEN to its "
          "token, or RAY_AUTH_MODE=disabled if it has none",
          task, url_.text());
    }
    if (result->status != kOk) {
      fail("cannot {}: the Ray cluster at {} answered {} {}", task, url_.text(), result->status,
           last_line(result->body));
    }
    return result->body;
  }

  template <class Read>
  auto read(const httplib::Result& result, std::string_view task, Read read) const {
    try {
      return read(Json::parse(check(result, task)));
    } catch (const Json::exception&) {
      fail("cannot {}: {} does not answer like Ray's Jobs API", task, url_.text());
    }
  }

  httplib::Result stream(std::string_view rest, const JobsApi::Sink& sink) {
    int status = 0;
    return client_.Get(
        path(rest), [&](const httplib::Response& head) { return (status = head.status) != 0; },
        [&](const char* bytes, std::size_t size) {
          if (status == kOk) sink({bytes, size});
          return true;
        });
  }

 private:
  const Url& url_;
  httplib::Client client_;
};

JobState state_in(const Json& job) {
  const auto text = [&](const char* key) {
    return job.value(key, Json()).is_string() ? job[key].get<std::string>() : "";
  };
  JobState state{job.at("status").get<std::string>(), text("message"), {}, text("driver_node_id")};
  if (job.value("metadata", Json()).is_object()) job["metadata"].get_to(state.metadata);
  if (const std::string agent = text("driver_agent_http_address"); !agent.empty()) {
    state.node_address = Url::parse(agent).host;
  }
  if (job.value("end_time", Json()).is_number()) {
    state.end_time = std::chrono::duration<double, std::milli>(job["end_time"].get<double>());
  }
  return state;
}

}  // namespace

Url Url::parse(std::string_view text) {
  // As narrow as httplib's own, which takes anything else for a host's name.
  static const std::regex kForm(
      R"((https?://(?:\[([\da-fA-F:]+)\]|([\w.-]+))(?::(\d{1,5}))?)((?:/[\w.~-]+)*)/?)");
  constexpr std::size_t kMaxBytes = 1000;
  constexpr int kMaxPort = 65535;
  std::match_results<std::string_view::const_iterator> parts;
  if (text.size() > kMaxBytes || !std::regex_match(text.begin(), text.end(), parts, kForm) ||
      (parts[4].matched && std::stoi(parts[4]) > kMaxPort)) {
    refuse("on Ray, `cluster` is the URL of a Jobs API, such as http://10.0.0.2:8265, and not {}",
           in_quotes(text));
  }
  return {parts[1], parts[2].matched ? parts[2] : parts[3], parts[5]};
}

std::optional<JobState> JobsApi::find(const std::string& id) const {
  Connection api(url_);
  const httplib::Result result = api->Get(api.path("jobs/" + id));
  if (result && result->status == kNotFound) {  // Any other web server would say so too.
    api.read(api->Get(api.path("version")), "find the Jobs API",
             [](const Json& version) { return version.at("ray_version"); });
    return std::nullopt;
  }
  return api.read(result, "look for the job " + id, state_in);
}

void JobsApi::upload(const std::string& package, const std::string& bytes) const {
  Connection api(url_);
  api.check(api->Put(api.path("packages/gcs/" + package), bytes, "application/zip"),
            "upload a job's files");
}

void JobsApi::submit(const Json& request) const {
  Connection api(url_);
  api.check(api->Post(api.path("jobs/"), request.dump(), "application/json"),
            "submit the job " + request.at("submission_id").get<std::string>());
}

void JobsApi::stop(const std::string& id) const {
  Connection api(url_);
  api.check(api->Post(api.path("jobs/" + id + "/stop")), "stop the job " + id);
}

void JobsApi::erase(const std::string& id, Seconds patience) const {
  const Time deadline = monotonic_now() + patience;
  for (auto state = find(id); state; state = find(id)) {
    if (state->has_ended()) {
      // Until Ray's own monitor has seen the end, it would bring the job back as a failed one, or
      // fail the next that has its id.
      const Seconds age = std::chrono::system_clock::now().time_since_epoch() - state->end_time;
      std::this_thread::sleep_for(std::clamp(kSettling - age, Seconds{}, kSettling));
      Connection api(url_);
      api.check(api->Delete(api.path("jobs/" + id)), "delete the job " + id);
      return;
    }
    if (monotonic_now() > deadline) {
      fail("the job {} at {} has not ended in {}", id, url_.text(), format_duration(patience));
    }
    std::this_thread::sleep_for(kPoll);
  }
}

std::string JobsApi::log(const std::string& id) const {
  Connection api(url_);
  return api.read(api->Get(api.path("jobs/" + id + "/logs")), "read the log of the job " + id,
                  [](const Json& answer) { return answer.at("logs").get<std::string>(); });
}

// Ray's stream does not end with the job, and breaks when a proxy finds it idle.
void JobsApi::follow_log(const std::string& id, const Sink& sink) const {
  std::size_t shown = 0, offset = 0;
  const Sink skip_shown = [&](std::string_view bytes) {
    offset += bytes.size();
    if (offset > shown) sink(bytes.substr(bytes.size() - (offset - shown)));
    shown = std::max(shown, offset);
  };
  const auto goes_on = [&] {
    const std::optional<JobState> state = find(id);
    return state && !state->has_ended();
  };
  for (; goes_on(); std::this_thread::sleep_for(kSlowPoll)) {
    Connection api(url_);
    api->set_read_timeout(kLongestSilence);
    offset = 0;
    const std::future<void> streaming = std::async(std::launch::async, [&] {
      api.stream("v0/logs/stream?lines=-1&submission_id=" + id, skip_shown);
    });
    const auto flows = [&](Seconds time) {
      return streaming.wait_for(time) == std::future_status::timeout;
    };
    const std::shared_ptr<void> hang_up(nullptr, [&](void*) {
      while (flows(kPoll)) api->stop();
    });
    while (flows(kSlowPoll) && goes_on()) continue;
  }
  offset = 0;
  if (find(id)) skip_shown(log(id));
}

std::string JobsApi::await(
    const std::string& id, std::string_view what, Seconds patience,
    const std::function<std::optional<std::string>(std::string_view)>& look) const {
  const Time deadline = monotonic_now() + patience;
  for (;; std::this_thread::sleep_for(kPoll)) {
    const std::optional<JobState> state = find(id);
    if (!state) fail("{} at {} has been removed", what, url_.text());
    const std::string text = log(id);
    if (std::optional<std::string> found = look(text)) return *found;
    if (state->has_ended()) {
      fail("{} at {} has ended: {}", what, url_.text(),
           last_line(text.empty() ? state->message : text));
    }
    if (monotonic_now() > deadline) {
      fail("waited {} for {} at {}: {}", format_duration(patience), what, url_.text(),
           last_line(state->message));
    }
  }
}

void JobsApi::download(const std::string& node_id, const std::string& name,
                       const Sink& sink) const {
  // Ray counts its timeout for the whole file.
  Connection api(url_);
  api.check(api.stream(fmt::format("v0/logs/file?lines=-1&timeout=86400&node_id={}&filename={}",
                                   node_id, name),
                       sink),
            "download " + name);
}

}  // namespace farsync::ray
