#include "region_agent/collectives/gpu_queue.h"

#include <algorithm>
#include <new>

#include "core/units.h"

namespace farsync::collectives {
namespace {

constexpr Seconds kWatchInterval{0.005};
constexpr Seconds kDiagnosis{0.3};  // For the host to find out who is behind NCCL's error.

// Each of these is cut to the deadline, if that is shorter.
constexpr Seconds kAfterDesertion{5};  // A peer that has left may have done its part first.
constexpr Seconds kBeforeClosing{2};
constexpr Seconds kLongestClose{10};

// NCCL's own thread is putting an operation on the stream.
class Launching final : public Event::Mark {
 public:
  explicit Launching(std::function<bool()> is_over) : is_over_(std::move(is_over)) {}

  bool reached() const override { return is_over_(); }
  void precede(const Stream& /*stream*/) const override {}

 private:
  std::function<bool()> is_over_;
};

}  // namespace

class GpuQueue::Ticket final : public Completion::Work {
 public:
  Ticket(std::shared_ptr<GpuQueue> queue, std::shared_ptr<const Operation> operation)
      : queue_(std::move(queue)), operation_(std::move(operation)) {}

  void wait() override { queue_->wait(*operation_); }

 private:
  std::shared_ptr<GpuQueue> queue_;
  std::shared_ptr<const Operation> operation_;
};

GpuQueue::GpuQueue(Collectives::Options options, Queue& host, const Backend& backend,
                   const Stream& gpu, Collectives::FailureHandler report)
    : options_(std::move(options)),
      host_(host),
      communicator_(std::make_shared<Communicator>(backend, gpu)),
      report_(std::move(report)) {
  const SignalsBlocked blocked;
  watchdog_ = std::thread([this] { watch(); });
}

// ---- On the caller's thread

Completion GpuQueue::submit(const Job& job) {
  (void)host_.submit(job.signature, Timing::background, job.announce);
  const Queue::Standing host = host_.standing();
  if (host.error) abort(*host.error);

  const auto operation =
      std::make_shared<Operation>(Operation{job.signature, host.submitted, job.streams});
  try {
    if (admit(operation)) launch(job, *operation);
  } catch (const Error& error) {
    if (error.cause() == Error::Cause::interrupted) {
      operation->interruption = error;
      abort(error);
    } else if (const Lock lock(mutex_); !symptom_) {
      symptom_ = {error, monotonic_now()};
    }
  }
  return Completion(std::make_shared<Ticket>(shared_from_this(), operation));
}

bool GpuQueue::admit(const std::shared_ptr<Operation>& operation) {
  const Lock lock(mutex_);
  if (error_ || symptom_) return false;
  in_flight_.push_back(operation);
  if (in_flight_.size() == 1) changed_.notify_all();
  return true;
}

void GpuQueue::launch(const Job& job, Operation& operation) {
  const Backend& backend = communicator_->backend();
  for (const Stream& each : job.streams) backend.record(each).precede(stream());
  const Event begun = backend.record(stream());
  job.launch(*communicator_);

  const auto is_over = [this] {
    const bool is_settled = communicator_->is_settled();
    if (const Lock lock(mutex_); error_) throw Error(*error_);
    return is_settled;
  };
  Event(std::make_shared<Launching>(is_over)).wait(options_.while_waiting);

  const Event ended = backend.record(stream());
  const Lock lock(mutex_);
  operation.begun = begun;
  operation.ended = ended;
  operation.since.reset();
}

void GpuQueue::wait(const Operation& operation) {
  if (getpid() != owner_) refuse("a forked child cannot use the collectives of process {}", owner_);
  Lock lock(mutex_);
  if (operation.is_done) return;
  if (operation.ended && !error_ && !symptom_) {
    for (const Stream& each : operation.streams) operation.ended->precede(each);
    return;
  }
  changed_.wait(lock, [&] { return closed_ || operation.is_done; });
  if (!operation.is_done) throw Error(operation.interruption.value_or(*error_));
}

void GpuQueue::abort(const Error& error) {
  const Lock lock(mutex_);
  if (!error_) error_ = error;
  changed_.notify_all();
}

void GpuQueue::stop() {
  if (getpid() != owner_) {  // The thread and the GPU are the parent's, so this is never released.
    new (std::nothrow) std::shared_ptr<GpuQueue>(shared_from_this());
    return;
  }
  Lock lock(mutex_);
  changed_.wait_for(lock, std::min(kBeforeClosing, options_.deadline),
                    [this] { return in_flight_.empty() || error_; });
  stopping_ = !error_;
  lock.unlock();
  abort({Error::Cause::failed, "the collectives were closed"});
  watchdog_.join();
}

// ---- On the watchdog's thread

void GpuQueue::watch() {
  Lock lock(mutex_);
  while (!error_) {
    changed_.wait(lock, [this] { return error_ || !in_flight_.empty(); });
    changed_.wait_for(lock, kWatchInterval, [this] { return error_.has_value(); });
    const Queue::Standing host = host_.standing();
    try {
      retire(host);
      communicator_->is_settled();
    } catch (const Error& error) {
      if (!symptom_) symptom_ = {error, monotonic_now()};
    }
    if (!error_) judge(host);
  }
  close(lock);
}

// The kernels of ranks that disagree may well end, so an announcement must have passed too.
void GpuQueue::retire(const Queue::Standing& host) {
  while (!in_flight_.empty() && in_flight_.front()->number <= host.completed) {
    Operation& oldest = *in_flight_.front();
    if (!oldest.since && oldest.begun.reached()) oldest.since = monotonic_now();
    if (symptom_ || !oldest.ended || !oldest.ended->reached()) return;
    oldest.is_done = true;
    in_flight_.pop_front();
    changed_.notify_all();
  }
}

void GpuQueue::judge(const Queue::Standing& host) {
  const Time now = monotonic_now();
  std::optional<Error> desertion = host.error;
  if (!desertion && !host.loss.empty()) desertion.emplace(Error::Cause::failed, host.loss);
  if (desertion && !deserted_) deserted_ = now;

  if (symptom_) {
    // A loss may itself have a cause, which the host is about to hear.
    if (host.error || now - symptom_->when > kDiagnosis)
      error_ = desertion.value_or(symptom_->error);
    return;
  }
  if (in_flight_.empty()) return;
  const Operation& oldest = *in_flight_.front();
  if (host.error && in_flight_.back()->number > host.completed) {
    error_ = host.error;
  } else if (!oldest.since) {
    return;  // The announcement has its own deadline, and the trainer's work is not ours to time.
  } else if (desertion && now - std::max(*oldest.since, *deserted_) > kAfterDesertion) {
    error_ = desertion;
  } else if (now - *oldest.since > options_.deadline) {
    error_ = desertion.value_or(
        Error(Error::Cause::failed,
              fmt::format("rank {} waited {} for NCCL in operation {}, {}, which every rank had "
                          "called for; NCCL_DEBUG=INFO says more",
                          options_.rank, format_duration(options_.deadline), oldest.number - 1,
                          describe(oldest.signature))));
  }
}

// A kernel that is ended leaves wrong values behind, and its stream then goes on with them. So word
// of the failure must be out first.
void GpuQueue::close(Lock& lock) {
  const Error error = *error_;
  const bool is_clean = stopping_ && in_flight_.empty();
  lock.unlock();
  if (!is_clean) {
    host_.abort(error.what());
    report_(error);
  }
  communicator_->close(is_clean ? Communicator::Ending::flush : Communicator::Ending::abort,
                       std::min(kLongestClose, options_.deadline));
  lock.lock();
  closed_ = true;
  changed_.notify_all();
}

}  // namespace farsync::collectives
