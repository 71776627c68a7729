// The coordinator: its state machine, driven by real sockets, a real disk and a pool of threads.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "core/run_file.h"
#include "proto/status.h"
#include "wan/endpoint.h"

namespace farsync {

class Coordinator {
 public:
  struct Options {
    RunFile run;
    std::filesystem::path directory;
    Endpoint listen{"127.0.0.1", 0};
    bool insecure = false;

    // What the user should hear of, on the thread of `run`.
    std::function<void(const std::string& text, bool warning)> announce;
  };

  // Listens, and takes the directory.
  explicit Coordinator(Options options);
  ~Coordinator();

  Endpoint endpoint() const;

  // Returns when the run has finished or failed, and the status says which.
  Status run();

  // Fails the run. Any thread may call it.
  void quit(const std::string& reason);
  void quit_on_signals();

 private:
  class Driver;
  std::unique_ptr<Driver> driver_;
};

}  // namespace farsync
