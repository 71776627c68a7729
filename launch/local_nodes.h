// The nodes of a local run: a supervisor for each, behind its region's emulated link. One that is
// killed is started again, as a machine would be rebooted.
#pragma once

#include <list>
#include <vector>

#include "core/run_file.h"
#include "launch/gpu_assignment.h"
#include "launch/services.h"
#include "wan/emulator.h"

namespace farsync {

class LocalNodes {
 public:
  // `on_exit` is for a node that will not be back.
  LocalNodes(EventLoop& loop, Services& services, std::vector<std::string> command,
             std::function<void(const Services::Ending&)> on_exit);
  ~LocalNodes() { network_.stop(); }

  // Starts those of the run's regions that it has not started before.
  void start(const RunFile& run, const GpuAssignment& gpus, const Endpoint& coordinator);

  void start_link_scripts();

  // From now on none is started again.
  void release() { released_ = true; }

  int regions_left() const;
  std::vector<pid_t> pids(std::string_view region) const;

 private:
  struct Node {
    std::string region;
    Command command;
    Seconds rest;  // Before it is started again.
    Timer timer;
    pid_t pid = 0;
    bool gone = false;
  };

  Endpoint add_link(const Link& link, const Endpoint& far_end);
  void spawn(Node& node);
  void on_exit(Node& node, const Services::Ending& ending);

  EventLoop& loop_;
  Services& services_;
  const std::vector<std::string> command_;
  const std::function<void(const Services::Ending&)> on_exit_;

  EventLoop network_;  // A thread of its own, so that a slow terminal does not add to the delay.
  std::list<EmulatedLink> links_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::size_t regions_ = 0;
  bool released_ = false;
};

int total_ranks(const RunFile& run);

}  // namespace farsync
