// What the kernel can tell a rank about the other processes of its node.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <utility>

namespace farsync::collectives {

struct Process {
  std::array<char, 36> boot_id;
  std::int32_t pid;
  std::uint64_t pid_namespace;  // 0 if this process cannot watch others.

  static Process self();

  // Whether each of the two knows the other by its pid, and so can watch it.
  bool is_neighbour_of(const Process& other) const {
    return pid_namespace != 0 && pid_namespace == other.pid_namespace && boot_id == other.boot_id;
  }

  // Of a neighbour: whether this process may copy straight from its memory.
  bool is_readable() const;
};

// A descriptor that becomes readable when a process ends.
class ExitWatch {
 public:
  ExitWatch() = default;
  explicit ExitWatch(pid_t pid);
  ExitWatch(ExitWatch&& other) noexcept { *this = std::move(other); }
  ExitWatch& operator=(ExitWatch&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~ExitWatch() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }  // Negative, with errno set, if there is none.

 private:
  int descriptor_ = -1;
};

// Threads that start during its lifetime never run the application's signal handlers.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }

  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t callers_;
};

}  // namespace farsync::collectives
