// Forks that run a function under a deadline. A sick driver or file system can block a call for
// ever, or crash its caller, so the doctor itself touches neither.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "core/time.h"

namespace farsync::doctor {

class Probes {
 public:
  // A probe's line to the process that started it.
  class Line {
   public:
    explicit Line(int socket) : socket_(socket) {}
    void say(std::string_view text) const;
    std::string hear() const;
    void fail(std::string_view cause) const;  // As an exception does, but from any thread.

   private:
    int socket_;
  };

  explicit Probes(Seconds timeout);  // For all that they do.
  Probes(const Probes&) = delete;
  ~Probes();  // Kills them, and copies what they printed to standard error.

  void start(std::string name, const std::function<void(const Line&)>& body);

  // The next thing that each says. Fails as soon as one throws or dies, or at the deadline.
  std::vector<std::string> hear();
  void say(std::string_view text);  // To all.

 private:
  struct Probe {
    std::string name;
    pid_t pid;  // 0 once it has been reaped.
    Descriptor socket;
  };

  static std::string hear_from(Probe& probe);

  const Seconds timeout_;
  const Time deadline_;
  const Descriptor printed_;
  std::vector<Probe> probes_;
};

}  // namespace farsync::doctor
