// The coordinator of a local run. It is started again if it is killed, at the same addresses, and
// asked for the run's status for as long as it is there.
#pragma once

#include <optional>

#include "core/run_file.h"
#include "launch/local_port.h"
#include "launch/services.h"
#include "wan/client.h"

namespace farsync {

class LocalCoordinator {
 public:
  struct Handlers {
    std::function<void(const Endpoint&)> on_listening;  // Once.
    std::function<void(const Status&)> on_status;
    std::function<void(const Services::Ending&)> on_exit;  // For good.
  };

  LocalCoordinator(EventLoop& loop, Services& services, const std::filesystem::path& directory,
                   Handlers handlers)
      : loop_(loop),
        services_(services),
        directory_(absolute(directory)),
        handlers_(std::move(handlers)) {}

  void start(const RunFile& run, const std::optional<Endpoint>& page,
             const std::optional<Endpoint>& metrics);

  // For a run that has gained regions. The coordinator looks when their nodes come.
  void amend(const RunFile& run) const;

  // With a `failure`, the run halts at once. Either order outlasts a restart.
  void stop(const std::string& failure = "");
  bool can_stop() const { return client_ && !stop_ && !released_; }

  // From now on it is not started again.
  void release();

  pid_t pid() const { return pid_; }  // Zero once it has exited.

 private:
  std::filesystem::path run_file() const { return directory_ / "launched.toml"; }
  void spawn();
  void await_address(Time deadline);
  void follow();
  void receive(const Message& message);
  void on_exit(const Services::Ending& ending);

  EventLoop& loop_;
  Services& services_;
  const std::filesystem::path directory_;
  const Handlers handlers_;

  pid_t pid_ = 0;
  Endpoint address_{"127.0.0.1", 0};
  std::optional<ReservedPort> page_, metrics_;
  Timer timer_{loop_};
  Seconds period_{};
  std::optional<Client> client_;
  std::optional<Stop> stop_;
  Round round_;
  int deaths_in_a_row_ = 0;  // With no round between them.
  bool released_ = false;
};

}  // namespace farsync
