// Child processes that cannot be left behind. Each has its own process group and dies with this
// process, and whatever they orphan is adopted and ended too.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "launch/lines.h"
#include "launch/spawn.h"
#include "wan/event_loop.h"

namespace farsync {

struct Exit {
  int status = 0, signal = 0;

  bool ok() const { return status == 0 && signal == 0; }
  std::string describe() const;  // "exited with status 3", "was killed by SIGKILL"
};

std::string signal_name(int signal);

// A process has one of these at most, since it reaps every child.
class Children {
 public:
  struct Handlers {
    std::function<void(Output, std::string_view line)> on_line;
    std::function<void(Exit)> on_exit;  // After its last line.
  };

  explicit Children(EventLoop& loop);
  ~Children();  // Kills whatever is left, and waits for it.

  pid_t spawn(const Command& command, Handlers handlers);
  bool empty() const;

  // SIGTERM, and SIGKILL after `grace`. A second call does not wait for that.
  void terminate(Seconds grace);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace farsync
