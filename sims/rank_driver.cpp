#include "sims/rank_driver.h"

#include <cmath>

namespace farsync::sims {

using namespace rank;

namespace {

// The run's digests are all zero, so any other makes a region download the anchor.
Digest digest_of_anchor(bool stale) { return stale ? 1 : 0; }

}  // namespace

RankDriver::RankDriver(const World& world, CoordinatorDriver& coordinator, Options options)
    : world_(world),
      coordinator_(coordinator),
      options_(std::move(options)),
      costs_(world.costs.regions[options_.region]),
      random_(options_.seed),
      report_{.total_steps = Step{options_.steps}},
      trained_at_offer_(options_.layout->fragment_count()) {}

// `task` is given this driver, so that the whole fits a Task with no allocation.
void RankDriver::later(Time time, auto task) {
  world_.clock.at(time, [this, deaths = deaths_, task] {
    if (deaths == deaths_) task(*this);
  });
}

void RankDriver::handle(Event&& event) {
  const Time now = world_.clock.now();
  Machine& machine = process_->machine;
  for (Effect& effect : options_.reports
                            ? process_->stopwatch.handle(machine, now, std::move(event))
                            : machine.handle(now, std::move(event))) {
    if (process_) std::visit([this](auto& each) { this->perform(each); }, effect);
  }
}

// ---- The process, and its connection

void RankDriver::start(Launch launch) {
  process_.emplace(Process{std::move(launch)});
  process_->stale = deaths_ > 0 || costs_.anchor_down > 0;
  later(world_.clock.now() + process_->launch.takes, [](RankDriver& self) {
    self.connect();
    const Token token{(self.options_.seed + 2 * std::uint64_t{self.deaths_}) | 1};
    self.handle(Opening{token, self.process_->launch.incarnation});
  });
}

void RankDriver::kill() {
  if (!process_) return;
  hang_up("its connection closed");
  process_.reset();
  ++deaths_;
}

void RankDriver::exit() {
  const Task on_exit = std::move(process_->launch.on_exit);
  kill();
  if (on_exit) on_exit();
}

void RankDriver::connect() {
  process_->peer = coordinator_.connect(options_.region, Role::rank,
                                        [this](Message&& message) { receive(std::move(message)); });
}

void RankDriver::hang_up(const std::string& reason, bool silent) {
  if (const auto peer = std::exchange(process_->peer, std::nullopt)) {
    coordinator_.hang_up(*peer, reason, silent);
  }
}

void RankDriver::reconnect() {
  later(world_.network.next_contact(options_.region), [](RankDriver& self) {
    if (self.process_->peer) return;
    self.connect();
    self.handle(Reconnected{});
  });
}

void RankDriver::lose_connection(const std::string& reason) {
  if (!process_ || !process_->peer) return;
  hang_up(reason, /*silent=*/true);
  reconnect();
  handle(Lost{reason});
}

void RankDriver::receive(Message&& message) {
  const auto* failure = std::get_if<Failure>(&message);
  if (failure == nullptr) return handle(Received{std::move(message)});
  return failure->transient ? lose_connection(failure->reason) : exit();
}

void RankDriver::send_report() {
  if (!process_->machine.seated()) return;
  process_->stopwatch.fill(report_);
  coordinator_.receive(*process_->peer, report_);
}

// ---- The trainer

void RankDriver::resume() {
  Phase& phase = process_->phase;
  switch (phase) {
    case Phase::opening: phase = Phase::meeting; return handle(Meeting{});
    case Phase::meeting: {
      const std::span<const TensorSpec> tensors = options_.layout->tensors();
      phase = Phase::joining;
      return handle(Joining{options_.layout, Model{{tensors.begin(), tensors.end()}},
                            digest_of_anchor(std::exchange(process_->stale, false))});
    }
    case Phase::joining:
      phase = Phase::training;
      send_report();  // The coordinator tells those who come late where the run ends.
      return train();
    case Phase::training: {
      const Seconds wait = world_.clock.now() - stepped_at_;
      report_.elapsed += wait;
      report_.waited += wait;
      if (world_.ledger.membership_changed > stepped_at_) waited_for_failures_ += wait;
      if (options_.reports) send_report();
      return train();
    }
    case Phase::finishing: return;
  }
}

// A step with nothing due makes no event, so this goes straight to the next that has.
void RankDriver::train() {
  Progress& progress = process_->progress;
  if (progress.step >= report_.total_steps) {
    process_->phase = Phase::finishing;
    return handle(Finishing{progress});
  }
  const Step until = std::min(process_->machine.next_due(), report_.total_steps);
  const std::int64_t steps = until.number - std::exchange(progress.step, until).number;
  progress.samples += steps;
  report_.steps_made += steps;
  process_->vote = process_->machine.vote();
  stepping_since_ = world_.clock.now();
  later(stepping_since_ + time_of(steps), [](RankDriver& self) { self.end_step(); });
}

// A region's vote takes a step to go round. In lockstep this stands for many, so it is up to date.
void RankDriver::end_step() {
  idle_since_ = stepped_at_ = world_.clock.now();
  trained_ += stepped_at_ - stepping_since_;
  report_.elapsed += stepped_at_ - stepping_since_;
  if (world_.run.sync.mode == Mode::lockstep) process_->vote = process_->machine.vote();
  handle(Stepped{process_->progress, process_->vote});
}

// Lognormal, with the mean and the variance of a sum of so many independent steps.
Seconds RankDriver::time_of(std::int64_t steps) {
  const RegionSettings& region = world_.run.regions[options_.region];
  const auto count = static_cast<double>(steps);
  const Seconds mean = count * *region.step_time * process_->launch.slowdown;
  const double jitter = region.step_jitter.value_or(0);
  if (jitter == 0) return mean;
  const double variance = std::log1p(jitter * jitter / count);
  return mean * std::exp(std::sqrt(variance) * random_.gaussian() - variance / 2);
}

// ---- Effects

void RankDriver::perform(const Resume& effect) {
  report_.step = process_->progress.step = effect.step;
  resume();
}

void RankDriver::perform(const Reconnect& /*effect*/) {
  process_->stale = true;
  hang_up("its region joins again");
  reconnect();
}

void RankDriver::perform(const Gather& /*effect*/) {
  Gathered gathered;
  for (const Chunk& chunk : options_.layout->chunks()) {
    gathered.chunks.emplace_back(
        AnchorChunk{chunk.index, Payload::of_size(std::llround(costs_.anchor_up))});
  }
  handle(std::move(gathered));
}

void RankDriver::perform(const Install& /*effect*/) {
  if (options_.reports && process_->phase == Phase::finishing) send_report();
  handle(Installed{digest_of_anchor(std::exchange(process_->stale, false))});
}

void RankDriver::perform(const Quantise& effect) {
  const int fragment = effect.call.fragment;
  trained_at_offer_[fragment] = trained_;
  if (process_->phase == Phase::training) {
    world_.ledger.spent(options_.region, Cause::kernels, costs_.offer);
  }
  idle_since_ = world_.clock.now() + costs_.offer;
  later(idle_since_, [fragment](RankDriver& self) {
    Quantised done;
    done.codes.try_emplace(self.options_.layout->fragment(fragment).front().index);
    self.handle(std::move(done));
  });
}

void RankDriver::perform(const Adopt& effect) {
  if (process_->phase == Phase::training) {
    if (world_.clock.now() > idle_since_) {
      world_.ledger.waited(effect.call.round, options_.region,
                           trained_ - trained_at_offer_[effect.call.fragment]);
    }
    world_.ledger.spent(options_.region, Cause::kernels, costs_.adopt);
  }
  idle_since_ = world_.clock.now() + costs_.adopt;
  later(idle_since_, [](RankDriver& self) { self.handle(Adopted{digest_of_anchor(false)}); });
}

void RankDriver::perform(const Pack& effect) {
  handle(
      Packed{effect.round, effect.chunk, Payload::of_size(std::llround(world_.costs.offer_bytes))});
}

}  // namespace farsync::sims
