// The coordinator: its state machine, driven by real sockets, a real disk and a pool of threads.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "core/run_file.h"
#include "proto/status.h"
#include "wan/endpoint.h"
#include "wan/security.h"

namespace farsync {

class Monitor;

class Coordinator {
 public:
  struct Options {
    RunFile run;
    std::filesystem::path directory;
    Endpoint listen{"127.0.0.1", 0};
    Security security;

    // What the user should hear of, on the thread of `run`.
    std::function<void(const std::string& text, bool warning)> announce;

    bool recover = false;  // The directory was lost: take the anchor from the regions.

    // The run file as it is now, or nothing if it is as it was. Asked when an unknown region comes.
    std::function<std::optional<RunFile>()> reread;

    Monitor* monitor = nullptr;  // Is kept up to date, if there is one.
  };

  // Takes the directory, goes on with the run that it holds, if any, and listens.
  explicit Coordinator(Options options);
  ~Coordinator();

  Endpoint endpoint() const;

  // Returns when the run has finished, stopped or failed, and the status says which.
  Status run();

  // Ends this coordinator, and leaves the regions waiting for another. Any thread may call it.
  void quit(const std::string& reason);
  void quit_on_signals();

 private:
  class Driver;
  std::unique_ptr<Driver> driver_;
};

}  // namespace farsync
