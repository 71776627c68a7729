#include "region_agent/rank_agent.h"

#include <unistd.h>

#include "core/random.h"
#include "core/utf8.h"
#include "region_agent/collectives/ucx.h"

namespace farsync {
namespace {

constexpr std::int64_t kMaxSamplesPerStep = std::int64_t{1} << 40;
constexpr std::size_t kMaxMetricNameBytes = 256;

}  // namespace

RankAgent::RankAgent(Options options) : options_(std::move(options)), process_(::getpid()) {
  if (!options_.coordinator) return;
  session_ = std::make_unique<Session>(Session::Options{
      {*options_.coordinator, Role::rank, options_.region, options_.insecure, kCoordinatorStartup},
      options_.rank,
      options_.ranks,
      [this] { while_waiting(); }});
  welcome_ = session_->welcome();
}

RankAgent::~RankAgent() = default;

bool RankAgent::forked() const { return ::getpid() != process_; }

void RankAgent::while_waiting() const {
  if (options_.interrupted && options_.interrupted()) {
    throw Error(Error::Cause::interrupted, "it was interrupted");
  }
}

std::uint64_t RankAgent::seed(std::uint64_t base, int data_rank) const {
  std::uint64_t seed = 0;
  for (const std::uint64_t part :
       {welcome_.seed, base, std::uint64_t(welcome_.region_index), std::uint64_t(data_rank)}) {
    seed = Random(seed ^ part).bits();
  }
  return seed >> 1;
}

// Regions split the data first and their ranks second, so no region's size concerns another.
std::pair<std::int64_t, std::int64_t> RankAgent::data_shard(int data_rank, int data_ranks) const {
  if (data_rank < 0 || data_rank >= data_ranks) {
    refuse("there is no data rank {} among {}", data_rank, data_ranks);
  }
  const std::int64_t regions = welcome_.region_count;
  return {welcome_.region_index + regions * data_rank, regions * data_ranks};
}

Collectives& RankAgent::collectives() {
  if (collectives_) return *collectives_;
  if (!session_ && options_.ranks > 1) {
    refuse("{} ranks cannot find each other without a coordinator: start them with `farsync run`",
           options_.ranks);
  }
  together([this] {
    const auto meet = [this](const std::string& address) { return session_->meet(address); };
    Collectives::Options options{
        .rank = options_.rank, .ranks = options_.ranks, .meet = meet, .while_waiting = [this] {
          while_waiting();
        }};
    if (session_) options.deadline = welcome_.wait;
    if (session_ && options_.ranks == 1)
      meet("");  // It has no peer to find, but must claim its place.
    collectives_ = make_ucx_collectives(std::move(options));
    if (session_) session_->abort_on_failure(*collectives_);
  });
  return *collectives_;
}

void RankAgent::fail(const Error& error) {
  if (session_) session_->fail(error);
}

void RankAgent::together(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error);
    throw;
  }
}

void RankAgent::expect(Phase phase, std::string_view action) const {
  constexpr std::string_view kWhen[] = {"before joining", "after joining",
                                        "while the anchor is in the tensors", "after finishing"};
  if (phase_ != phase) refuse("cannot {} {}", action, kWhen[static_cast<int>(phase_)]);
}

void RankAgent::add(HeldTensor tensor) {
  expect(Phase::adding, "add a tensor");
  validate(tensor);
  added_.push_back(std::move(tensor));
}

void RankAgent::join(Step total_steps) {
  expect(Phase::adding, "join");
  if (total_steps < Step{0}) refuse("the total number of steps is {}", total_steps);
  together([&] {
    const auto trains = [](const HeldTensor& each) { return is_synchronised(each.spec.kind); };
    if (std::ranges::none_of(added_, trains)) {
      refuse("cannot join with no tensors to synchronise: add the model's trained ones first");
    }
    check_disjoint(added_);
    if (!session_) return;
    share_ = std::make_unique<Share>(std::move(added_), welcome_.sync.fragments, collectives(),
                                     options_.rank, options_.ranks);
    session_->join(*share_);
    session_->update_report([&](Report& report) { report.total_steps = total_steps; });
  });
  phase_ = Phase::training;
  started_ = monotonic_now();
}

void RankAgent::move(const HeldTensor& tensor) {
  if (phase_ == Phase::adding) refuse("cannot move a tensor before joining");
  validate(tensor);
  if (share_) share_->move(tensor);
}

void RankAgent::advance(std::optional<std::int64_t> samples) {
  expect(Phase::training, "advance");
  if (samples && (*samples < 0 || *samples > kMaxSamplesPerStep)) {
    refuse("a step has {} samples, which is not from 0 to 2^40", *samples);
  }
  progress_ = {progress_.step + 1, progress_.samples + samples.value_or(1), !samples};
  Time now = monotonic_now();
  if (session_ && progress_.step >= session_->next_due()) {
    together([this] { session_->step(progress_); });
    const Time due = std::exchange(now, monotonic_now());
    waited_ += now - due;
  }
  elapsed_ = now - started_;
  if (!session_) return;
  session_->check();
  session_->update_report([this](Report& report) {
    report.step = progress_.step;
    report.elapsed = elapsed_;
    report.waited = waited_;
  });
}

void RankAgent::report(const std::string& name, double value) {
  if (name.empty() || name.size() > kMaxMetricNameBytes || !is_utf8(name)) {
    refuse("a metric's name must be 1 to {} bytes of UTF-8", kMaxMetricNameBytes);
  }
  if (!session_ || phase_ == Phase::adding) return;
  session_->update_report([&](Report& report) {
    if (report.metrics.size() == kMaxMetrics && !report.metrics.contains(name)) {
      refuse("the metric {:?} is one more than the limit of {}", name, kMaxMetrics);
    }
    report.metrics[name] = value;
  });
}

void RankAgent::enter_anchor() {
  if (phase_ == Phase::finished) return;  // The anchor is there already.
  expect(Phase::training, "enter the anchor");
  if (share_) {
    for (const HeldTensor& tensor : share_->tensors()) {
      if (!is_synchronised(tensor.spec.kind)) break;
      std::vector<std::byte>& copy = set_aside_.emplace_back(tensor.memory.bytes());
      tensor.whole().read({copy.data(), tensor.memory.count, tensor.memory.type});
    }
    together([this] { share_->install({}); });
  }
  phase_ = Phase::in_anchor;
}

void RankAgent::leave_anchor() {
  if (phase_ == Phase::finished) return;
  if (phase_ != Phase::in_anchor) refuse("cannot leave the anchor without having entered it");
  for (std::size_t i = 0; i < set_aside_.size(); ++i) {
    const HeldTensor& tensor = share_->tensors()[i];
    tensor.whole().write({set_aside_[i].data(), tensor.memory.count, tensor.memory.type});
  }
  set_aside_.clear();
  phase_ = Phase::training;
}

void RankAgent::finish() {
  if (phase_ == Phase::finished) return;
  expect(Phase::training, "finish");
  if (session_) together([this] { session_->finish(progress_); });
  phase_ = Phase::finished;
}

}  // namespace farsync
