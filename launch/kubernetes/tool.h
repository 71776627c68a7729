// Running another program and waiting for it, on one thread, so that what was made for its sake can
// be cleared away even after Ctrl-C.
#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "core/time.h"
#include "launch/spawn.h"

namespace farsync::kubernetes {

// While one exists, SIGINT, SIGTERM and SIGHUP do not end the process: the waits below throw.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  ~HeldSignals();

 private:
  sigset_t before_{};
};

void pause_for(Seconds time);

// A running program, which does not outlive this.
class Tool {
 public:
  explicit Tool(const std::vector<std::string>& arguments, const std::string& input = "");
  Tool(const Tool&) = delete;
  ~Tool();

  // Its next bytes, or none once it has exited with 0. Fails with its standard error if it exits
  // otherwise, or prints nothing for `patience`.
  std::string read(Seconds patience);
  void finish(Seconds patience, const std::function<void(std::string_view)>& take);

 private:
  std::string name_, errors_;
  Spawned child_;  // Its pid is 0 once it has exited.
  bool failed_ = false;
};

// Returns its exit status.
int run_on_terminal(std::vector<std::string> arguments);

}  // namespace farsync::kubernetes
