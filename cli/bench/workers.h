// The processes of one measurement. Each is a fork that runs a function, and exchanges plain
// structs with this process. None outlives it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/descriptor.h"

namespace farsync::bench {

// A worker's end.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  template <class T>
  void send(const T& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    send_bytes(std::as_bytes(std::span(&value, 1)));
  }

  template <class T>
  T receive() const {
    T value{};
    receive_bytes(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  int descriptor() const { return socket_.get(); }

 private:
  void send_bytes(std::span<const std::byte> bytes) const;
  void receive_bytes(std::span<std::byte> bytes) const;

  Descriptor socket_;
};

// Workers are numbered in the order of their starts.
class Workers {
 public:
  Workers();
  Workers(const Workers&) = delete;
  ~Workers();  // Kills them, with whatever they have started, and removes the directory.

  // A new one in the current directory: unlike /tmp, that is rarely in memory.
  const std::filesystem::path& directory();

  // `network` is the descriptor of a network namespace, or -1 for this process's own.
  int start(std::string name, int network, const std::function<void(const Channel&)>& body);

  void send(int worker, const auto& value) const { workers_[worker].channel.send(value); }

  // Throws if any worker fails meanwhile, or if this process is interrupted.
  template <class T>
  T receive(int worker) const {
    await(worker);
    return workers_[worker].channel.receive<T>();
  }

 private:
  struct Worker {
    std::string name;
    pid_t pid;
    Channel channel;
    Descriptor last_words;
  };

  void await(int worker) const;

  std::vector<Worker> workers_;
  std::filesystem::path directory_;
  sigset_t former_mask_{};
  Descriptor signals_;
};

// What a process has in memory, in bytes, and its processor time.
struct Footprint {
  double held = 0;  // Once the allocator has given back what is free.
  double peak = 0;
  double cpu_seconds = 0;
};
Footprint own_footprint();

// Keeps SIGINT, SIGTERM and SIGHUP from this thread, and returns what was kept before.
sigset_t block_interruptions();

double median(std::vector<double> values);

}  // namespace farsync::bench
