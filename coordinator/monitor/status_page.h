// The status page: served by a coordinator, or saved from a run's directory.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "coordinator/monitor/http.h"
#include "coordinator/monitor/monitor.h"

namespace farsync {

// HOST:PORT. The page asks nobody who they are, so any host but loopback is refused.
Endpoint parse_page_address(std::string_view text);

class PageServer {
 public:
  PageServer(const Monitor& monitor, const Endpoint& listen);

  std::string url() const { return fmt::format("http://{}/", server_.endpoint().text()); }

  // If the page is open somewhere, gives it a moment to learn that the run has ended.
  void linger() const;

 private:
  HttpServer::Response answer(const HttpServer::Request& request);

  const Monitor& monitor_;
  std::atomic<Time> last_visit_{Time::min()};
  HttpServer server_;  // Last, so that its thread ends before what it uses.
};

// A page that needs nothing else. A simulation has no status or settings, but only its event log.
std::string saved_page(const std::filesystem::path& directory, std::optional<Status> status,
                       RunFile settings);

}  // namespace farsync
