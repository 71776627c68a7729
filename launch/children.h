// Child processes that cannot be left behind. Each has its own process group and dies with this
// process, and whatever they orphan is adopted and ended too.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "core/signals.h"
#include "launch/lines.h"
#include "launch/spawn.h"
#include "wan/event_loop.h"

namespace farsync {

struct Exit {
  int status = 0, signal = 0;

  bool ok() const { return status == 0 && signal == 0; }
  std::string describe() const;  // "exited with status 3", "was killed by SIGKILL"
};

std::set<pid_t> children_of(pid_t process);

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

  // This signal, and SIGKILL after `grace`. A second call, with children left, does not wait.
  void terminate(int signal, Seconds grace);
  void signal_all(int signal);
  void signal_children(int signal);  // And not the rest of their groups.

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace farsync
