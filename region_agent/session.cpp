#include "region_agent/session.h"

#include <future>

#include "compression/codec.h"
#include "core/random_id.h"
#include "rounds/uplink.h"

namespace farsync {
namespace {

constexpr std::chrono::milliseconds kPoll{100};
constexpr Seconds kFarewell{2};
constexpr int kMaxCodecThreads = 4;

}  // namespace

Session::Session(Options options)
    : options_(std::move(options)),
      client_(loop_, options_.client,
              {.on_message =
                   [this](Message message) {
                     handle(rank::Received{std::move(message)});
                     const std::lock_guard lock(mutex_);
                     traffic_ = client_.traffic();
                     streams_ = client_.streams();
                   },
               .on_lost = [this](const Error& error) { fail(error); },
               .on_waiting =
                   [](const std::string& notice) { fmt::print(stderr, "farsync: {}\n", notice); },
               .on_dropped = [this](const std::string& reason) { handle(rank::Lost{reason}); },
               .on_reconnected =
                   [this] {
                     handle(rank::Reconnected{});
                     const std::lock_guard lock(mutex_);
                     report_changed_ = report_.step > Step{};
                   }}),
      codec_threads_(std::clamp(usable_cores() / options_.ranks, 1, kMaxCodecThreads)) {
  handle(rank::Opening{Token{random_id()}, options_.incarnation});
  timer_.every(rank::kReportPeriod, [this] {
    handle(rank::Tick{});
    send_report();
  });
  loop_.run_in_background();
  try {
    await_resume();
  } catch (...) {
    loop_.stop();
    throw;
  }
  welcome_ = inspect([](const rank::Machine& machine) { return machine.welcome(); });
}

Session::~Session() {
  if (collectives_ != nullptr) collectives_->on_failure({});
  std::promise<void> gone;
  loop_.post([&] {
    client_.close(
        Failure{"it closed its agent without finishing: call finish() after the last step"},
        [&] { gone.set_value(); });
  });
  gone.get_future().wait_for(kFarewell);
  loop_.stop();
  {
    const std::lock_guard lock(mutex_);  // A thread that waits for the device then gives up.
    failure_.emplace(Error::Cause::failed, "the agent is closed");
  }
  codec_threads_.reset();
}

std::vector<std::string> Session::meet(const std::string& address) {
  loop_.post([this] { client_.follow_link(options_.ranks); });
  handle(rank::Meeting{address});
  await_resume();
  return inspect([](const rank::Machine& machine) { return machine.roster().addresses.list(); });
}

// Before joining there is no work, and only one other answer.
void Session::await_resume() {
  const rank::Effect answer = next_work();
  if (const auto* over = std::get_if<rank::End>(&answer)) end(over->why);
  check();
}

// This wait has no deadline of its own. The coordinator has one, and its heartbeats vouch for it.
// Without a coordinator, the machine has one.
rank::Effect Session::next_work() {
  std::unique_lock lock(mutex_);
  while (!work_ready_.wait_for(lock, kPoll, [this] { return failure_ || !work_.empty(); })) {
    lock.unlock();
    options_.while_waiting();
    lock.lock();
  }
  if (failure_) throw Error(*failure_);
  rank::Effect work = std::move(work_.front());
  work_.pop_front();
  return work;
}

void Session::handle(rank::Event event, const Event& codes_ready) try {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  for (rank::Effect& effect : stopwatch_.handle(machine_, monotonic_now(), std::move(event))) {
    perform(effect, codes_ready);
  }
} catch (const Error& error) {
  fail(error);
}

void Session::perform(rank::Effect& effect, const Event& codes_ready) {
  if (auto* send = std::get_if<rank::Send>(&effect)) {
    on_loop([this, message = std::move(send->message)] { client_.send(message); });
  } else if (std::holds_alternative<rank::Reconnect>(effect)) {
    on_loop([this] { client_.reconnect("its region joins again"); });
  } else if (std::holds_alternative<rank::HangUp>(effect)) {
    on_loop([this] { client_.close(); });
  } else if (const auto* job = std::get_if<rank::Pack>(&effect)) {
    beside(
        [job = *job] {
          return rank::Packed{job.round, job.chunk, pack(job.codec, job.codes.bytes())};
        },
        codes_ready);
  } else if (const auto* job = std::get_if<rank::Unpack>(&effect)) {
    beside([this, job = *job] {
      return rank::Unpacked{job.round, job.chunk,
                            stage_(unpack(job.codec, job.blocks, job.packed))};
    });
  } else {
    work_.push_back(std::move(effect));
    work_ready_.notify_one();
  }
}

void Session::beside(std::function<rank::Event()> work, const Event& after) {
  codec_threads_->post([this, work = std::move(work), after] {
    try {
      after.wait([this] { check(); });
      handle(work());
    } catch (const std::exception& error) {
      fail({Error::Cause::failed, error.what()});
    }
  });
}

void Session::on_loop(std::function<void()> task) {
  loop_.post([this, task = std::move(task)] {
    try {
      task();
    } catch (const Error& error) {
      fail(error);
    }
  });
}

void Session::report_now() {
  loop_.post([this] { send_report(); });
}

void Session::send_report() {
  const std::lock_guard lock(mutex_);
  if (options_.rank != 0 || !machine_.seated()) return;
  const bool timed = stopwatch_.fill(report_);
  if (std::exchange(report_changed_, false) || timed) client_.send(report_);
}

void Session::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  failure_ = error;
  work_ready_.notify_one();
  if (collectives_ != nullptr) collectives_->abort(error.what());
  loop_.post([this, failure = Failure{error.what()}] { client_.close(failure); });
}

void Session::end(const Error& why) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = why;
  loop_.post([this] { client_.close(); });
}

void Session::abort_on_failure(Collectives& collectives) {
  collectives.on_failure([this](const Error& error) { fail(error); });
  const std::lock_guard lock(mutex_);
  collectives_ = &collectives;
  if (failure_) collectives.abort(failure_->what());
}

void Session::check() const {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
}

Session::Figures Session::figures() const {
  const std::lock_guard lock(mutex_);
  return {machine_.last_adopted(), machine_.digest(), machine_.last_round_trip(), traffic_,
          streams_};
}

}  // namespace farsync
