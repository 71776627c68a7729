#include "wan/event_loop.h"

#include <sched.h>

#include <asio/detail/signal_blocker.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/thread_pool.hpp>
#include <optional>
#include <thread>

#include "wan/asio_time.h"

namespace farsync {

struct EventLoop::State {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::optional<asio::signal_set> signals;
  std::function<void(int)> on_signal;
  std::thread background;

  void await_signal() {
    signals->async_wait([this](std::error_code error, int signal) {
      if (error) return;
      await_signal();
      on_signal(signal);
    });
  }
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() { stop(); }

void EventLoop::run() {
  state_->context.restart();
  state_->context.run();
}

void EventLoop::run_in_background() {
  const asio::detail::signal_blocker inherited_by_the_thread;
  state_->background = std::thread([this] { state_->context.run(); });
}

void EventLoop::post(Task task) { asio::post(state_->context, std::move(task)); }

void EventLoop::stop() {
  state_->context.stop();
  const bool on_loop = state_->context.get_executor().running_in_this_thread();
  if (!on_loop && state_->background.joinable()) state_->background.join();
}

void EventLoop::on_signals(std::initializer_list<int> signals, std::function<void(int)> handler) {
  state_->signals.emplace(state_->context);
  for (const int signal : signals) {
    struct sigaction current {};
    ::sigaction(signal, nullptr, &current);
    if (signal != SIGHUP || current.sa_handler != SIG_IGN) state_->signals->add(signal);
  }
  state_->on_signal = std::move(handler);
  state_->await_signal();
}

asio::io_context& EventLoop::context() { return state_->context; }

struct Timer::State {
  asio::steady_timer timer;
  std::shared_ptr<Task> task;  // Replacing it also calls off a wait that has just expired.
};

Timer::Timer(EventLoop& loop) : state_(new State{asio::steady_timer(loop.context())}) {}
Timer::~Timer() = default;

void Timer::at(Time time, Task task) {
  state_->task = std::make_shared<Task>(std::move(task));
  state_->timer.expires_at(to_steady(time));
  state_->timer.async_wait([weak = std::weak_ptr(state_->task)](std::error_code /*error*/) {
    if (const std::shared_ptr<Task> current = weak.lock()) (*current)();
  });
}

void Timer::every(Seconds period, const Task& task) {
  after(period, [this, period, task] {
    every(period, task);
    task();
  });
}

void Timer::cancel() { state_->task.reset(); }

struct ThreadPool::State {
  asio::thread_pool pool;
};

ThreadPool::ThreadPool(int threads) {
  const asio::detail::signal_blocker inherited_by_the_threads;
  state_.reset(new State{asio::thread_pool(threads)});  // NOLINT(modernize-make-unique)
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::post(Task task) { asio::post(state_->pool, std::move(task)); }

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace farsync
