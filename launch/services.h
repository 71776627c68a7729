// The coordinator and the node supervisors of a local run, as child processes whose output is
// labelled, and whose last error is kept.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "core/error.h"
#include "launch/children.h"

namespace farsync {

using Print = std::function<void(Output, std::string_view line)>;

class Services {
 public:
  struct Ending {
    Exit exit;
    std::string description;  // Its own error, if it gave one.

    Error error() const;
  };

  // `program` is the `farsync` that they run. The loop is stopped when the last has exited.
  Services(EventLoop& loop, std::filesystem::path program, Print print)
      : loop_(loop), program_(std::move(program)), print_(std::move(print)) {}

  // `name` is for sentences, and `label` for its lines.
  pid_t start(const std::string& name, const std::string& label, Command command,
              const std::function<void(const Ending&)>& on_exit);

  // Asks them all to leave in good order, frozen ones too.
  void dismiss();

  // Ends them without waiting for anything to be saved.
  void terminate();

  void note(std::string_view text) const { print_(Output::err, text); }

 private:
  EventLoop& loop_;
  const std::filesystem::path program_;
  const Print print_;
  Children children_{loop_};
  bool terminating_ = false;
};

}  // namespace farsync
