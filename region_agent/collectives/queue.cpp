#include "region_agent/collectives/queue.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

#include "core/error.h"

namespace farsync::collectives {
namespace {

constexpr Seconds kWaitingInterval{0.1};
constexpr Seconds kTendingInterval{0.1};

std::exception_ptr failure(const std::string& reason) {
  return std::make_exception_ptr(Error(Error::Cause::failed, reason));
}

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "it was interrupted";
  }
}

}  // namespace

class Queue::State {
 public:
  explicit State(const Collectives::Options& options)
      : while_waiting_(options.while_waiting), mesh_(options) {
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { serve(); });
  }

  bool is_forked() const { return getpid() != owner_; }

  // Returns the number to wait for.
  std::int64_t submit(const Signature& signature, Timing timing, Mesh::Algorithm algorithm) {
    std::unique_lock lock = enter();
    const std::int64_t number = ++submitted_;
    if (error_) return number;
    if (timing == Timing::blocking && number == completed_ + 1 && !in_use_) {
      run(lock, {signature, std::move(algorithm)}, while_waiting_);
    } else {
      jobs_.push_back({signature, std::move(algorithm)});
      has_work_.notify_one();
    }
    return number;
  }

  void wait(std::int64_t number) {
    std::unique_lock lock = enter();
    const auto is_over = [&] { return completed_ >= number || closed_; };
    while (!has_ended_.wait_for(lock, kWaitingInterval, is_over)) {
      if (!while_waiting_ || error_) continue;
      lock.unlock();
      try {
        while_waiting_();
      } catch (...) {
        // Even if the operation has completed meanwhile, the caller must hear of this.
        abort(std::current_exception());
        lock.lock();
        has_ended_.wait(lock, is_over);
        throw;
      }
      lock.lock();
    }
    if (completed_ < number) std::rethrow_exception(error_);
  }

  void abort(const std::exception_ptr& error) {
    const std::unique_lock lock = enter();
    set_error(error);
  }

  Standing standing() {
    const Lock lock = enter();
    return {submitted_, completed_, final_error_, loss_};
  }

  void stop() {
    abort(failure("the collectives were closed"));
    thread_.join();
  }

 private:
  struct Job {
    Signature signature;
    Mesh::Algorithm algorithm;
  };

  using Lock = std::unique_lock<std::mutex>;

  Lock enter() {
    if (is_forked()) refuse("a forked child cannot use the collectives of process {}", owner_);
    return Lock(mutex_);
  }

  void set_error(const std::exception_ptr& error) {
    if (!error_) error_ = error;
    has_error_ = true;
    has_work_.notify_one();
  }

  void serve() {
    Lock lock(mutex_);
    const auto has_work = [&] { return !in_use_ && (error_ || !jobs_.empty()); };
    while (!closed_) {
      if (!has_work_.wait_for(lock, kTendingInterval, has_work)) {
        if (!in_use_) use_mesh(lock, [&] { mesh_.tend(); });
      } else if (error_) {
        use_mesh(lock, [&] { mesh_.close(message_of(error_)); });
        jobs_.clear();
        final_error_.emplace(Error::Cause::failed, message_of(error_));
        closed_ = true;
        has_ended_.notify_all();
      } else {
        const Job job = std::move(jobs_.front());
        jobs_.pop_front();
        run(lock, job, {});
      }
    }
  }

  void run(Lock& lock, const Job& job, const std::function<void()>& while_waiting) {
    Time due = monotonic_now() + kWaitingInterval;
    const std::function<void()> watch = [&] {
      if (has_error_) std::rethrow_exception(error_);
      if (!while_waiting || monotonic_now() < due) return;
      due = monotonic_now() + kWaitingInterval;
      try {
        while_waiting();
      } catch (...) {
        // It goes to this caller, so it takes the place of any abort that has come meanwhile.
        const Lock relock(mutex_);
        error_ = std::current_exception();
        throw;
      }
    };
    if (!use_mesh(lock, [&] { mesh_.run(job.signature, job.algorithm, watch); })) return;
    ++completed_;
    has_ended_.notify_all();
  }

  // Returns whether the action succeeded.
  bool use_mesh(Lock& lock, const auto& action) {
    in_use_ = true;
    lock.unlock();
    std::exception_ptr error;
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (loss_.empty()) loss_ = mesh_.first_loss();
    in_use_ = false;
    if (error || error_) set_error(error);
    return !error;
  }

  const pid_t owner_ = getpid();
  const std::function<void()> while_waiting_;
  Mesh mesh_;  // It belongs to the thread that has set `in_use_`.

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_ended_;
  std::deque<Job> jobs_;
  std::int64_t submitted_ = 0;
  std::int64_t completed_ = 0;
  bool in_use_ = false;
  bool closed_ = false;
  std::string loss_;
  std::optional<Error> final_error_;
  std::exception_ptr error_;  // After `has_error_`, the mesh's thread may read it with no lock.
  std::atomic<bool> has_error_ = false;
  std::thread thread_;
};

class Queue::Ticket final : public Completion::Work {
 public:
  Ticket(std::shared_ptr<State> state, std::int64_t number)
      : state_(std::move(state)), number_(number) {}

  void wait() override { state_->wait(number_); }

 private:
  std::shared_ptr<State> state_;
  std::int64_t number_;
};

Queue::Queue(const Collectives::Options& options) : state_(std::make_shared<State>(options)) {}

Queue::~Queue() {
  if (state_->is_forked()) {
    new (std::nothrow) std::shared_ptr<State>(state_);  // Never released.
  } else {
    state_->stop();
  }
}

Completion Queue::submit(const Signature& signature, Timing timing, Mesh::Algorithm algorithm) {
  const std::int64_t number = state_->submit(signature, timing, std::move(algorithm));
  return Completion(std::make_shared<Ticket>(state_, number));
}

void Queue::abort(const std::string& reason) { state_->abort(failure(reason)); }

Queue::Standing Queue::standing() const { return state_->standing(); }

}  // namespace farsync::collectives
