#include "region_agent/session.h"

#include <future>

#include "compression/codec.h"

namespace farsync {
namespace {

constexpr std::chrono::milliseconds kPoll{100};
constexpr Seconds kReportPeriod{0.5};
constexpr Seconds kFarewell{2};

// Enough to fill a long link. Many more only compete with each other.
constexpr int kRegionStreams = 8;
constexpr int kMaxCodecThreads = 4;

}  // namespace

Session::Session(Options options)
    : options_(std::move(options)),
      client_(
          loop_, options_.client,
          {.on_message = [this](Message message) { handle(rank::Received{std::move(message)}); },
           .on_lost = [this](const Error& error) { fail(error); },
           .on_waiting =
               [](const std::string& notice) { fmt::print(stderr, "farsync: {}\n", notice); }}),
      codec_threads_(std::clamp(usable_cores() / options_.ranks, 1, kMaxCodecThreads)) {
  if (options_.rank == 0) report_timer_.every(kReportPeriod, [this] { send_report(); });
  loop_.run_in_background();
  try {
    request(rank::Opening{});
  } catch (...) {
    loop_.stop();
    throw;
  }
  const std::lock_guard lock(mutex_);
  welcome_ = machine_.welcome();
}

Session::~Session() {
  std::promise<void> gone;
  loop_.post([&] {
    client_.close(
        Failure{"it closed its agent without finishing: call finish() after the last step"},
        [&] { gone.set_value(); });
  });
  gone.get_future().wait_for(kFarewell);
  loop_.stop();
  codec_threads_.reset();
}

std::vector<std::string> Session::meet(const std::string& address) {
  loop_.post([this] { client_.widen((kRegionStreams + options_.ranks - 1) / options_.ranks); });
  request(rank::Meeting{address});
  const std::lock_guard lock(mutex_);
  return machine_.roster().addresses;
}

void Session::join(Share& share) {
  share_ = &share;
  request(rank::Joining{share.layout(), share.describe(), share.digest()});
}

void Session::step(const rank::Progress& progress) { request(rank::Stepped{progress}); }

void Session::finish(const rank::Progress& progress) {
  if (options_.rank == 0) loop_.post([this] { send_report(); });
  request(rank::Finishing{progress});
}

// Does the machine's work on this thread until the machine lets the trainer go on.
void Session::request(rank::Event event) {
  handle(std::move(event));
  while (true) {
    const rank::Effect work = next_work();
    if (const auto* quantise = std::get_if<rank::Quantise>(&work)) {
      handle(rank::Quantised{share_->quantise(quantise->call)});
    } else if (const auto* adopt = std::get_if<rank::Adopt>(&work)) {
      handle(rank::Adopted{share_->adopt(*adopt)});
    } else if (const auto* install = std::get_if<rank::Install>(&work)) {
      share_->install(install->values);
      handle(rank::Installed{share_->digest()});
    } else if (std::holds_alternative<rank::SendAnchor>(work)) {
      share_->upload([this](Message chunk) { send(std::move(chunk)); });
    } else {
      break;
    }
  }
  const std::lock_guard lock(mutex_);
  next_due_ = machine_.next_due();
}

// This wait has no deadline of its own. The coordinator has one, and its heartbeats vouch for it.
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

void Session::handle(rank::Event event) try {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  const bool on_loop = std::holds_alternative<rank::Received>(event);
  for (rank::Effect& effect : machine_.handle(monotonic_now(), std::move(event))) {
    if (auto* message = std::get_if<rank::Send>(&effect)) {
      send(std::move(message->message));
    } else if (const auto* job = std::get_if<rank::Pack>(&effect)) {
      beside([job = *job] {
        return rank::Packed{job.round, job.chunk, pack(job.codec, job.codes.bytes())};
      });
    } else if (const auto* job = std::get_if<rank::Unpack>(&effect)) {
      beside([job = *job] {
        return rank::Unpacked{job.round, job.chunk, unpack(job.codec, job.blocks, job.packed)};
      });
    } else {
      work_.push_back(std::move(effect));
      work_ready_.notify_one();
    }
  }
  if (on_loop) traffic_ = client_.traffic();
  if (on_loop && machine_.finished()) client_.close();
} catch (const Error& error) {
  fail(error);
}

void Session::beside(std::function<rank::Event()> work) {
  codec_threads_->post([this, work = std::move(work)] {
    try {
      handle(work());
    } catch (const std::exception& error) {
      fail({Error::Cause::failed, error.what()});
    }
  });
}

void Session::send(Message message) {
  loop_.post([this, message = std::move(message)] {
    try {
      client_.send(message);
    } catch (const Error& error) {
      fail(error);
    }
  });
}

void Session::send_report() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(report_changed_, false)) client_.send(report_);
}

void Session::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  failure_ = error;
  work_ready_.notify_one();
  if (collectives_ != nullptr) collectives_->abort(error.what());
  loop_.post([this, failure = Failure{error.what()}] { client_.close(failure); });
}

void Session::abort_on_failure(Collectives& collectives) {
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
  return {machine_.last_adopted(), machine_.digest(), machine_.last_round_trip(), traffic_};
}

}  // namespace farsync
