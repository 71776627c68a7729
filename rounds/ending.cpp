// How a run ends. It finishes or stops once its live regions have left in good order. It halts,
// and they save what they have, when no further round can be made.
#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "rounds/coordinator_machine.h"

namespace farsync::coordinator {

void Machine::part(const Member& member, const Finish& message) {
  Region& region = member.region;
  Crew& crew = member.crew;
  if (region.has_started() && region.has_left()) return;
  const bool in_turn = region.is(RegionState::live) && region.has_started() &&
                       (message.as != RegionState::finished ||
                        exchange_->final_round() == exchange_->history().round);
  if (!in_turn) fail("it left out of turn");
  if (!crew.parted.mark(member.rank)) return;
  context_.last_progress = crew.last_progress = context_.now;
  crew.final_digest += message.owned_digest;
  if (!crew.parted.complete()) return;

  if (message.as == RegionState::finished) {
    const Digest digest = exchange_->history().digests.whole();
    if (crew.final_digest != digest) {
      fail("its region ended with the digest {}, and the anchor has {}", to_hex(crew.final_digest),
           to_hex(digest));
    }
    region.standing.digest = digest;
    membership_.change(region, message.as, "");
  } else if (message.as == RegionState::stopped) {
    region.expected_until = Time::max();
    stopping_ = true;
    membership_.change(region, message.as, "it saved its state");
  } else {
    membership_.change(region, RegionState::drained, "it handed in its work");
    context_.announce(fmt::format("region {} has handed in its work and left", region.name));
    context_.sync([this, &region, ticket = crew.ticket] {
      if (region.crew && region.crew->ticket == ticket)
        membership_.dismiss(region.crew, Finished{});
    });
  }
}

void Machine::review_ending() {
  if (concluding_) return;
  const Round stop_round = exchange_ ? exchange_->stop_round() : Round{};
  int live = 0, yet_to_stop = 0;
  bool rounds_go_on = exchange_ && exchange_->has_quorum();
  for (const Region& region : membership_.regions()) {
    rounds_go_on &= !region.is(RegionState::stopped);  // They wait for it to resume.
    if (!region.is(RegionState::live)) continue;
    ++live;
    yet_to_stop += region.standing.start.round < stop_round ? 1 : 0;
  }
  stopping_ |= yet_to_stop > 0;

  if (exchange_ && exchange_->final_round()) {
    // Ranks and nodes that the last coordinator could not tell get a moment to ask.
    const bool resumed_at_the_end = exchange_->final_round() == round_at_start_;
    if (live == 0 && exchange_->history().round == exchange_->final_round() &&
        (!resumed_at_the_end || context_.passed(context_.started + kReconnect))) {
      conclude(RunState::finished, "");
    }
  } else if (stopping_ && live == 0) {
    conclude(RunState::stopped, "it was asked to stop");
  } else if (stopping_ ? yet_to_stop == 0 : orders_.stop_asked() && !rounds_go_on) {
    halt("it was asked to stop", true);  // No round can carry the stop.
  }
}

// One deadline covers every wait for a trainer: if anyone is stuck, soon nobody makes progress.
// A download has none, as a connection on which nothing moves is lost.
void Machine::review_progress() {
  const Seconds wait = context_.run.coordinator.wait;
  const auto drop_as_stuck = [&](Region& region) {
    membership_.drop(region, fmt::format("region {} has made no progress for {}", region.name,
                                         format_duration(wait)));
  };
  for (Region& region : membership_.regions()) {
    if (region.has_started() && !region.has_left() &&
        context_.last_progress - region.crew->last_progress > 2 * wait) {
      drop_as_stuck(region);  // Nobody waits for it, but its updates pile up.
    }
  }
  if (!context_.passed(context_.last_progress + wait)) return;
  const std::string whom = waiting_for();
  context_.last_progress = context_.now;
  context_.passed(context_.now + wait);
  if (admission_.downloading()) return;

  const bool parting = stopping_ || (exchange_ && exchange_->final_round());
  const std::vector<Region*> late = exchange_ ? exchange_->late_regions() : std::vector<Region*>{};
  std::vector<Region*> stuck;
  int others = 0;
  for (Region& region : membership_.regions()) {
    if (!region.is(RegionState::live)) continue;
    if (parting || std::ranges::count(late, &region) > 0) {
      stuck.push_back(&region);
    } else {
      ++others;
    }
  }
  if (stuck.empty() || (!parting && others < context_.run.sync.quorum)) {
    return halt(fmt::format("waited {} for {}; `coordinator.wait` sets how long",
                            format_duration(wait), whom),
                false);
  }
  for (Region* region : stuck) drop_as_stuck(*region);
}

void Machine::conclude(RunState state, const std::string& reason) {
  concluding_ = true;
  context_.sync([this, state, reason] {
    const Halt too_late{fmt::format("the run has {}", name_of(state)), true};
    nodes_.dismiss_all(Finished{});
    for (Region& region : membership_.regions()) {
      const bool took_part = region.has_started() && region.has_left();
      if (region.is(RegionState::joining)) {
        membership_.change(region, RegionState::dropped, too_late.reason + " before it was live");
      }
      membership_.dismiss(region.crew, took_part ? Message{Finished{}} : too_late);
      membership_.dismiss(region.newcomers, too_late);
    }
    end(state, reason, too_late);
  });
}

// Live regions count as stopped, so the next coordinator waits for them to resume.
void Machine::halt(const std::string& reason, bool asked_for) {
  const Halt halt{fmt::format("the run has {}: {}", asked_for ? "stopped" : "failed", reason),
                  asked_for};
  nodes_.dismiss_all(halt);
  for (Region& region : membership_.regions()) {
    const bool was_live = region.is(RegionState::live);
    membership_.dismiss(region.crew, halt);
    membership_.dismiss(region.newcomers, halt);
    if (was_live) membership_.change(region, RegionState::stopped, "it was told to save and exit");
    if (region.is(RegionState::joining))
      membership_.change(region, RegionState::dropped, halt.reason);
  }
  end(asked_for ? RunState::stopped : RunState::failed, reason, halt);
}

void Machine::end(RunState state, const std::string& reason, const Message& last_words) {
  ended_as_ = state;
  end_reason_ = reason;
  if (state != RunState::failed) {
    orders_.answer_stop(Notice{
        fmt::format("the run has {} at step {}", name_of(state), status(context_.now).step)});
  }
  context_.emit(Exit{last_words});
}

std::string Machine::waiting_for() const {
  if (!exchange_) return founding_.waiting_for().value_or(admission_.waiting_for());
  if (stopping_ || exchange_->final_round()) {
    std::vector<std::string> live;
    for (const Region& region : membership_.regions()) {
      if (region.is(RegionState::live)) live.push_back(region.name);
    }
    if (live.empty()) return "the disk";
    return name_regions(live) + (stopping_ ? " to save and stop" : " to adopt the last update");
  }
  const std::optional<std::string> rounds = exchange_->waiting_for();
  return rounds ? *rounds : admission_.waiting_for();
}

}  // namespace farsync::coordinator
