#include "coordinator/monitor/status_page.h"

#include <arpa/inet.h>

#include <thread>

#include "coordinator/monitor/page_data.h"
#include "coordinator/page/page.h"
#include "core/embed.h"
#include "core/error.h"
#include "core/words.h"

FARSYNC_EMBED(farsync_verdict_js, FARSYNC_VERDICT_JS)
FARSYNC_EMBED(farsync_timeline_js, FARSYNC_TIMELINE_JS)
FARSYNC_EMBED(farsync_status_js, FARSYNC_STATUS_JS)

namespace farsync {
namespace {

constexpr Seconds kBetweenVisits{3};  // An open page asks every second.

// By its spelling alone: a foreign name that resolves to loopback is how DNS rebinding gets in.
bool is_loopback(const std::string& host) {
  in_addr address{};
  return lowercase(host) == "localhost" || host == "::1" ||
         (::inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127."));
}

// The port may be any, since a tunnel has its own.
bool names_loopback(const std::string& header) try {
  const bool has_port = header.find(':') != std::string::npos && !header.ends_with(']');
  return is_loopback(Endpoint::parse(has_port ? header : header + ":80").host);
} catch (const Error&) {
  return false;
}

std::string page_of(const Pulse& pulse, Time now, const Chronicle& chronicle, Page kind) {
  return whole_page(std::string(farsync_verdict_js) + farsync_timeline_js + farsync_status_js,
                    fmt::format(R"({{"live":{},"status":{},"history":{}}})", kind == Page::live,
                                status_json(pulse, now, chronicle), history_json(pulse, chronicle)),
                    kind);
}

Status status_by(const Chronicle& chronicle) {
  const bool finished = chronicle.ended && chronicle.ended->state == name_of(RunState::finished);
  Status status{
      .name = chronicle.started.name,
      .state = finished ? RunState::finished : RunState::failed,
      .reason = chronicle.ended ? chronicle.ended->reason : "its event log has no end",
      .round = chronicle.rounds.empty() ? Round{} : chronicle.rounds.back().exchange.round,
      .parameters = chronicle.parameters,
      .elapsed = chronicle.now};
  for (const std::string& name : chronicle.started.regions) {
    const events::Progress& last = chronicle.region(name).latest;
    status.step = std::max(status.step, last.step);
    status.regions.push_back({.name = name,
                              .state = finished ? RegionState::finished : RegionState::absent,
                              .report = {last.step, {}, last.elapsed, last.waited, last.metrics},
                              .traffic = {last.bytes_up, last.bytes_down}});
  }
  return status;
}

}  // namespace

Endpoint parse_page_address(std::string_view text) {
  Endpoint address = Endpoint::parse(text);
  if (!is_loopback(address.host)) {
    refuse(
        "the status page is served only on loopback, and {} is not: give 127.0.0.1:{}, and reach "
        "that with `ssh -L` or `kubectl port-forward`",
        address.host, address.port);
  }
  return address;
}

PageServer::PageServer(const Monitor& monitor, const Endpoint& listen)
    : monitor_(monitor), server_(listen, std::bind_front(&PageServer::answer, this)) {}

HttpServer::Response PageServer::answer(const HttpServer::Request& request) {
  if (!names_loopback(request.host)) {
    return {403, "the status page answers only to localhost, 127.0.0.1 or [::1]\n"};
  }
  const std::shared_ptr<const Pulse> pulse = monitor_.pulse();
  return monitor_.read([&](const Chronicle& chronicle) -> HttpServer::Response {
    if (request.path == "/") {
      return {200, page_of(*pulse, monotonic_now(), chronicle, Page::live),
              "text/html; charset=utf-8", policy_of(Page::live)};
    }
    if (request.path == "/status.json") {
      last_visit_ = monotonic_now();
      return {200, status_json(*pulse, monotonic_now(), chronicle), "application/json"};
    }
    if (request.path == "/history.json") {
      return {200, history_json(*pulse, chronicle), "application/json"};
    }
    return {404, "the status page is at /\n"};
  });
}

void PageServer::linger() const {
  if (monotonic_now() < last_visit_.load() + kBetweenVisits) {
    std::this_thread::sleep_for(kBetweenVisits);
  }
}

std::string saved_page(const std::filesystem::path& directory, std::optional<Status> status,
                       RunFile settings) {
  Chronicle chronicle;
  events::scan(directory, [&](const events::Entry& entry) { chronicle.add(entry); });
  if (chronicle.starts == 0 && !status) {
    refuse("the event log in {} has no events", directory.string());
  }
  const Pulse pulse{std::move(settings), status ? std::move(*status) : status_by(chronicle)};
  return page_of(pulse, pulse.time, chronicle, Page::saved);
}

}  // namespace farsync
