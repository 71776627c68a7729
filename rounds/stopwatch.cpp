#include "rounds/stopwatch.h"

#include <utility>

namespace farsync::rank {

Effects Stopwatch::handle(Machine& machine, Time now, Event event) {
  see(now.time_since_epoch(), event);
  Effects effects = machine.handle(now, std::move(event));
  for (const Effect& effect : effects) see(now.time_since_epoch(), effect);
  return effects;
}

bool Stopwatch::fill(Report& report) {
  report.handshake = handshake_;
  report.rounds = std::exchange(adopted_, {});
  return !report.rounds.empty();
}

void Stopwatch::see(Seconds now, const Event& event) {
  const auto mark = [&](Round round, Seconds RoundTimes::*instant) {
    if (const auto found = open_.find(round); found != open_.end()) found->second.*instant = now;
  };
  if (const auto* received = std::get_if<Received>(&event)) {
    if (std::holds_alternative<Start>(received->message) && ready_at_) {
      handshake_ = now - *std::exchange(ready_at_, std::nullopt);
    }
    if (const auto* update = std::get_if<Update>(&received->message)) {
      mark(update->round, &RoundTimes::arrived);
    }
  } else if (const auto* unpacked = std::get_if<Unpacked>(&event)) {
    mark(unpacked->round, &RoundTimes::arrived);
  } else if (std::holds_alternative<Stepped>(event) || std::holds_alternative<Finishing>(event)) {
    trainer_idle_since_ = now;
  } else if (std::holds_alternative<Quantised>(event)) {
    trainer_idle_since_ = now;
    mark(offering_, &RoundTimes::offered);
  } else if (std::holds_alternative<Adopted>(event)) {
    trainer_idle_since_ = now;
    mark(adopting_, &RoundTimes::adopted);
    if (open_.contains(adopting_) && adopted_.size() < kMaxReportedRounds) {
      adopted_.push_back(open_[adopting_]);
    }
    open_.erase(open_.begin(), open_.upper_bound(adopting_));
  }
}

void Stopwatch::see(Seconds now, const Effect& effect) {
  if (const auto* send = std::get_if<Send>(&effect)) {
    if (std::holds_alternative<Ready>(send->message)) ready_at_ = now;
    if (const auto* offer = std::get_if<Offer>(&send->message)) {
      open_.try_emplace(offer->round, RoundTimes{offer->round, now, now});  // Not if it is resent.
    }
  } else if (const auto* quantise = std::get_if<Quantise>(&effect)) {
    offering_ = quantise->call.round;
  } else if (const auto* adopt = std::get_if<Adopt>(&effect)) {
    adopting_ = adopt->call.round;
    if (const auto found = open_.find(adopting_); found != open_.end()) {
      found->second.needed = trainer_idle_since_;
      found->second.adopting = now;
    }
  }
}

}  // namespace farsync::rank
