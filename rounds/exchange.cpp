#include "rounds/exchange.h"

#include <algorithm>

#include "core/error.h"

namespace farsync::coordinator {
namespace {

// After so many resets with no good offer between them, going back to the anchor is no cure.
constexpr int kMaxResets = 5;

bool is_excused(const Region& region, Round round) {
  return region.is(RegionState::live) && round <= region.standing.start.excused;
}

bool holds_up(const Region& region, const OpenRound* next, Round round) {
  return (region.is(RegionState::live) || region.is(RegionState::stopped)) &&
         !is_excused(region, round) && (next == nullptr || !next->accepted(region.index()));
}

bool crosses(Step from, Step to, std::int64_t every) {
  return to.number / every > from.number / every;
}

}  // namespace

Exchange::Exchange(Context& context, Membership& membership, History history)
    : context_(context),
      membership_(membership),
      history_(std::move(history)),
      course_(history_.course),
      pacer_(context, membership, history_.round),
      last_stored_(history_.round),
      last_step_(history_.step),
      last_save_(context.now) {
  context_.last_closed = history_.round;
  for (const auto& past : history_.kept) note_outcomes(*past->closed);
  const Tuning filed = tuning_of(context_.run.sync, context_.run.outer);
  if (filed != course_.filed && filed != latest_tuning()) change_ = {filed};
  for (const Region& region : membership_.regions()) {
    if (is_excused(region, history_.round + 1)) open(region.standing.start.excused);
  }
  context_.emit(Prepare{history_.layout});
  context_.emit(Publish{history_.round, history_.step});
}

// ---- Assembling

// Null if the round is closed, or will never be.
OpenRound* Exchange::open(Round round) {
  if (round <= context_.last_closed || final_round_) return nullptr;
  if (round > history_.round + history_.layout->fragment_count()) {
    fail("it made an offer for round {}, which is not open", round);
  }
  while (history_.round + std::ssize(pending_) < round) {
    const Round next = history_.round + (std::ssize(pending_) + 1);
    pending_.push_back({{course_.schedule.call(next), *history_.layout}});
  }
  return &pending_[round.number - history_.round.number - 1].round;
}

void Exchange::receive(const Member& member, const Offer& message) {
  if (!member.region.standing.start.live) fail("it made an offer before it was live");
  member.crew.activity = message.activity;
  if (OpenRound* round = open(message.round)) round->receive(member, message);
}

void Exchange::receive(const Member& member, const OfferChunk& message) {
  OpenRound* round = open(message.round);
  if (round == nullptr) return;
  if (std::optional<Unpack> work = round->receive(member, message)) context_.emit(std::move(*work));
}

void Exchange::receive(const Member& member, const Reached& message) {
  member.crew.reached = std::max(member.crew.reached, message.round);
}

bool Exchange::on(const Unpacked& event) {
  OpenRound* round = open(event.offer.round);
  if (round == nullptr || !round->take(event)) return false;
  context_.emit(Store{event.offer});
  return round->accepted(event.offer.region) != nullptr;
}

Round Exchange::excuse(const Region& region, bool in_company) {
  Round last = std::max(context_.last_closed, pacer_.called());
  for (const Pending& pending : pending_) {
    for (const Region& other : membership_.regions()) {
      const Assembly* assembly = pending.round.find(other.index());
      if (assembly != nullptr && (other.trains() || &other == &region)) {
        last = std::max(last, pending.round.call().round);
      }
    }
  }
  if (in_company && context_.run.sync.mode == Mode::lockstep) ++last;
  last = std::min(last, history_.round + history_.layout->fragment_count());
  open(last);
  return last;
}

// ---- Closing

void Exchange::review() {
  if (context_.run.sync.mode == Mode::elastic && !final_round_) {
    pacer_.review(history_.round + history_.layout->fragment_count());
  }
  for (Pending& pending : pending_) {
    if (pending.closed) continue;
    if (final_round_ || !can_close(pending.round)) break;
    close(pending);
  }
  while (at_rest() && history_.round < last_stored_) merge_oldest();
}

bool Exchange::can_close(OpenRound& round) {
  const Round number = round.call().round;
  int present = 0;
  bool everyone = true;
  for (const Region& region : membership_.regions()) {
    if (holds_up(region, &round, number)) {
      if (context_.run.sync.mode == Mode::lockstep || region.is(RegionState::stopped)) return false;
      everyone = false;
    } else if (round.accepted(region.index()) || is_excused(region, number)) {
      ++present;
    }
  }
  if (everyone) return present >= context_.run.sync.quorum;
  return has_quorum() && pacer_.grace_is_over(round);
}

// An offer says that its region has nothing left on the assumption that the earlier ones count. It
// does not speak for ranks that have since taken its senders' place.
bool Exchange::is_last(const OpenRound& round) const {
  bool someone_finishes = false;
  for (const Region& region : membership_.regions()) {
    const Offer* offer = round.accepted(region.index());
    const bool drained = offer != nullptr && offer->drained && offer->adopted >= region.last_missed;
    if (region.is(RegionState::stopped)) return false;  // A stop comes first.
    if (region.is(RegionState::live) &&
        (!drained || round.find(region.index())->ticket != region.crew->ticket ||
         region.standing.start.round < stop_round_)) {
      return false;
    }
    someone_finishes |= drained && offer->activity == Activity::finishing;
    for (const Pending& later : pending_) {
      const Offer* ahead = later.round.accepted(region.index());
      if (ahead != nullptr && ahead->round > round.call().round && ahead->samples > 0) return false;
    }
  }
  return someone_finishes;
}

void Exchange::close(Pending& pending) {
  const OpenRound& round = pending.round;
  const Round number = round.call().round;
  RoundClosed closed{round.call(), course_.schedule.era_of(number).tuning.outer, last_step_};
  closed.course = course_;
  round.judge(membership_.regions(), closed, context_);
  for (const Region& region : membership_.regions()) {
    if (const Offer* offer = round.accepted(region.index())) {
      closed.step = std::max(closed.step, offer->step);
    }
  }

  closed.last = is_last(round);
  closed.stop = !closed.last && std::exchange(stop_asked_, false);
  const CheckpointSettings& checkpoint = context_.run.checkpoint;
  const auto* steps = std::get_if<std::int64_t>(&checkpoint.every);
  closed.milestone =
      checkpoint.keep_every && crosses(last_step_, closed.step, *checkpoint.keep_every);
  closed.save =
      closed.milestone ||
      (steps != nullptr ? crosses(last_step_, closed.step, *steps)
                        : context_.now >= last_save_ + std::get<Seconds>(checkpoint.every));
  if (closed.save) last_save_ = context_.now;

  std::vector<std::function<void(Round)>> waiting;
  if (change_ && course_.schedule.can_change(number)) {
    closed.course.schedule.change(number, change_->tuning);
    waiting = std::move(change_->once_stored);
    change_.reset();
  }
  if (!change_) closed.course.filed = tuning_of(context_.run.sync, context_.run.outer);

  course_ = closed.course;
  context_.last_closed = number;
  last_step_ = closed.step;
  pending.closed = std::make_shared<RoundClosed>(closed);
  advice_.check_weighting(round, membership_.regions());
  advice_.check_misses(closed, membership_.regions());
  context_.emit(Store{std::move(closed)});
  context_.sync([this, number, waiting = std::move(waiting)] {
    last_stored_ = number;
    context_.last_progress = context_.now;
    for (const auto& answer : waiting) answer(number + history_.layout->fragment_count());
  });
  note_outcomes(*pending.closed);
}

void Exchange::note_outcomes(const RoundClosed& closed) {
  const Round round = closed.call.round;
  if (closed.last) final_round_ = round;
  if (closed.stop) stop_round_ = round;
  for (std::size_t i = 0; i < closed.outcomes.size(); ++i) {
    Region& region = membership_.regions().at(i);
    if (closed.outcomes[i] == Outcome::missed) region.last_missed = round;
    if (closed.outcomes[i] == Outcome::reset) region.last_reset = round;
    if (!region.has_started()) continue;
    int& resets = region.crew->resets_in_a_row;
    if (closed.samples[i] > 0) {
      region.has_contributed = true;
      resets = 0;
    } else if (closed.outcomes[i] == Outcome::reset && ++resets == kMaxResets) {
      membership_.drop(
          region, fmt::format("region {} has diverged {} times in a row", region.name, kMaxResets));
    }
  }
}

// ---- Merging

void Exchange::merge_oldest() {
  Pending& pending = pending_.front();
  const RoundClosed& closed = *pending.closed;
  const bool empty = std::ranges::max(closed.samples) == 0;
  merging_ = std::make_shared<PastRound>(PastRound{pending.closed});
  for (const Chunk& chunk : history_.layout->fragment(closed.call.fragment)) {
    merging_->chunks.push_back({closed.call.round, chunk.index, history_.digests.of(chunk.index)});
    if (empty) continue;
    ++chunks_merging_;
    context_.emit(
        Merge{pending.closed, chunk.index, pending.round.release_codes(chunk.index, closed)});
  }
  if (chunks_merging_ == 0) complete_oldest();
}

bool Exchange::on(const Merged& event) {
  KeptChunk& chunk = merging_->chunks[event.chunk - merging_->chunks.front().chunk];
  chunk.digest = event.digest;
  chunk.payload = event.packed;
  advice_.add_likeness(event.variance, event.mean_square);
  for (const Region& region : membership_.regions()) {
    if (region.crew && region.crew->stage >= Crew::Stage::admitted) {
      send_chunk(*merging_->closed, chunk, *region.crew);
    }
  }
  if (--chunks_merging_ > 0) return false;
  advice_.check_likeness();
  complete_oldest();
  return true;
}

void Exchange::complete_oldest() {
  for (const KeptChunk& chunk : merging_->chunks) history_.digests.set(chunk.chunk, chunk.digest);
  merging_->digest = history_.digests.whole();
  for (const Region& region : membership_.regions()) {
    if (region.crew && region.crew->stage >= Crew::Stage::admitted) {
      send_update(*merging_, region, std::nullopt);
    }
  }
  history_.add(std::exchange(merging_, nullptr));
  context_.emit(Store{RoundMerged{history_.round, history_.digests.whole()}});
  context_.emit(Publish{history_.round, history_.step});

  // If the disk cannot keep up, only milestones wait their turn.
  const RoundClosed& closed = *pending_.front().closed;
  if (closed.milestone || (closed.save && snapshots_ == 0)) {
    auto snapshot = std::make_shared<History>(history_);
    snapshot->standings.clear();
    for (const Region& each : membership_.regions()) snapshot->standings.push_back(each.standing);
    ++snapshots_;
    context_.emit(TakeSnapshot{std::move(snapshot), closed.milestone});
  }
  pending_.pop_front();
}

// ---- Sending

void Exchange::send_chunk(const RoundClosed& closed, const KeptChunk& chunk, const Crew& crew) {
  const Chunk& where = history_.layout->chunks()[chunk.chunk];
  if (const std::optional<PeerId> peer = crew.seats[where.owner(crew.ranks())].peer) {
    context_.emit(Send{*peer, UpdateChunk{chunk.round, chunk.chunk, chunk.payload,
                                          closed.call.update_codec_for(where.kind)}});
  }
}

void Exchange::send_update(const PastRound& past, const Region& region,
                           std::optional<int> only_rank) {
  const RoundClosed& closed = *past.closed;
  const Crew& crew = *region.crew;
  const std::size_t index = region.index();
  Update update{closed.call.round, std::ranges::max(closed.samples) == 0, closed.last, past.digest};
  update.outcome = index < closed.outcomes.size() ? closed.outcomes[index] : Outcome::missed;
  update.save = closed.save;
  update.stop = closed.stop;
  update.milestone = closed.milestone;
  if (closed.changes_schedule()) update.schedule = closed.course.schedule;

  std::vector<Digest> shares(crew.ranks());
  for (const KeptChunk& chunk : past.chunks) {
    shares[history_.layout->chunks()[chunk.chunk].owner(crew.ranks())] += chunk.digest;
  }
  for (int rank = only_rank.value_or(0); rank <= only_rank.value_or(crew.ranks() - 1); ++rank) {
    update.owned_digest = shares[rank];
    if (const std::optional<PeerId> peer = crew.seats[rank].peer)
      context_.emit(Send{*peer, update});
  }
}

bool Exchange::keeps(Round round) const {
  return round <= history_.round && round + std::ssize(history_.kept) >= history_.round;
}

void Exchange::resend(const Member& member, Round after) {
  const auto send_chunks = [&](const PastRound& past) {
    for (const KeptChunk& chunk : past.chunks) {
      const int owner = history_.layout->chunks()[chunk.chunk].owner(member.crew.ranks());
      if (owner == member.rank && !chunk.payload.empty()) {
        send_chunk(*past.closed, chunk, member.crew);
      }
    }
  };
  for (const auto& past : history_.kept) {
    if (past->closed->call.round <= after) continue;
    send_chunks(*past);
    send_update(*past, member.region, member.rank);
  }
  if (merging_) send_chunks(*merging_);
  pacer_.resend(*member.crew.seats[member.rank].peer);
}

// ---- Operators

const Tuning& Exchange::latest_tuning() const {
  return change_ ? change_->tuning : course_.schedule.latest.tuning;
}

void Exchange::change(const Tuning& tuning, std::function<void(Round)> once_stored) {
  if (!change_ && tuning == latest_tuning()) {
    return context_.sync([first = course_.schedule.latest.after + 1,
                          answer = std::move(once_stored)] { answer(first); });
  }
  if (!change_) change_.emplace();
  change_->tuning = tuning;
  change_->once_stored.push_back(std::move(once_stored));
}

const OpenRound* Exchange::next_to_close() const {
  const std::int64_t index = context_.last_closed.number - history_.round.number;
  return index < std::ssize(pending_) ? &pending_[index].round : nullptr;
}

bool Exchange::has_quorum() const {
  return std::ranges::count_if(membership_.regions(), [](const Region& region) {
           return region.is(RegionState::live);
         }) >= context_.run.sync.quorum;
}

std::vector<Region*> Exchange::late_regions() {
  std::vector<Region*> late;
  for (Region& region : membership_.regions()) {
    if (holds_up(region, next_to_close(), context_.last_closed + 1)) late.push_back(&region);
  }
  return late;
}

std::optional<std::string> Exchange::waiting_for() const {
  const Round next = context_.last_closed + 1;
  if (last_stored_ + 1 < next) return fmt::format("the disk to store round {}", last_stored_ + 1);
  if (!at_rest()) return fmt::format("the merge of round {}", history_.round + 1);
  std::vector<std::string> late;
  for (const Region& region : membership_.regions()) {
    if (holds_up(region, next_to_close(), next)) late.push_back(region.name);
  }
  if (late.empty()) return std::nullopt;
  return fmt::format("{} to offer round {}", name_regions(late), next);
}

}  // namespace farsync::coordinator
