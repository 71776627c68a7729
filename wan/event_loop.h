// Threads, timers and signals, without Asio's headers.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

#include "core/time.h"

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace farsync {

using Task = std::function<void()>;

// Runs tasks one at a time. Whatever is made on a loop is used only from its thread, and is
// destroyed after the loop has stopped and before the loop is.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Runs on this thread until stopped. An exception from a task comes out of it.
  void run();

  // Runs on a thread of its own, which takes no signals, until stopped.
  void run_in_background();

  // Any thread may call these. From another thread, `stop` also waits for the background one.
  void post(Task task);
  void stop();

  // Calls `handler` on the loop, for as long as that exists, instead of what these signals did.
  // Under nohup, SIGHUP stays ignored.
  void on_signals(std::initializer_list<int> signals, std::function<void(int)> handler);

  asio::io_context& context();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  // Each replaces what was set before.
  void at(Time time, Task task);
  void after(Seconds delay, Task task) { at(monotonic_now() + delay, std::move(task)); }
  void every(Seconds period, const Task& task);
  void cancel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Threads that take no signals. With one, tasks run in the order posted.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();  // Drops the tasks that have not begun.

  void post(Task task);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// How many threads this process can run at once.
int usable_cores();

}  // namespace farsync
