// What a rank's trainer does next: offer, adopt, save, or leave.
#include <algorithm>
#include <utility>

#include "rounds/rank_machine.h"

namespace farsync::rank {

Step Machine::next_due() const {
  if (phase_ != Phase::live || welcome_.sync.mode == Mode::elastic) return progress_.step + 1;
  const Step offer = schedule_.call(offered_ + 1).step;
  if (adopted_ == offered_) return offer;
  const bool own = !outgoing_.empty() && outgoing_.front().call.round == adopted_ + 1;
  return std::min(offer,
                  (own ? outgoing_.front().call : schedule_.call(adopted_ + 1)).adoption_step());
}

void Machine::on(const Stepped& event) {
  request_ = Request::stepping;
  progress_ = event.progress;
  warm_ = true;
  ++steps_without_update_;
  if (event.pooled) pooled_ = *event.pooled;
}

void Machine::on(const Finishing& event) {
  request_ = Request::finishing;
  progress_ = event.progress;
  warm_ = true;
  activity_ = Activity::finishing;
}

bool Machine::work() {
  const bool halting = own_.halt != Vote::Halting::no;
  if (phase_ == Phase::parting) {
    if (!dismissed_ && !halting) return false;
    if (parting_->as == RegionState::finished && activity_ == Activity::finishing) {
      resume();
      request_ = Request::finished;
      return false;
    }
    return end(Error::Cause::stopped,
               fmt::format("{} at step {}",
                           parting_->as == RegionState::stopped ? "the run has stopped"
                                                                : "its region has been drained",
                           progress_.step));
  }
  if (phase_ <= Phase::awaiting_start && halting) {
    const bool asked_for = own_.halt == Vote::Halting::asked_for;
    return end(asked_for ? Error::Cause::stopped : Error::Cause::failed, halt_reason_);
  }
  if (!has_met()) return false;
  if (chores_.install || chores_.reset || chores_.save || chores_.part_as) return work_on_chores();
  if (pooled_.halt != Vote::Halting::no && phase_ != Phase::restoring) return work_on_halting();
  if (pooled_.rejoin) {
    rejoin();
    return true;
  }
  if (phase_ != Phase::live) return work_on_joining();

  if (pooled_.drain && activity_ != Activity::draining) {
    activity_ = Activity::draining;
    chores_.save = true;  // First, since the machine may be taken before the rounds are over.
    return true;
  }
  if (offered_ < pooled_.arrived) offered_ = pooled_.arrived;  // Those closed without this region.
  if (activity_ != Activity::training) return work_on_leaving();
  return welcome_.sync.mode == Mode::lockstep ? work_in_lockstep() : work_elastically();
}

bool Machine::work_in_lockstep() {
  if (can_offer() && schedule_.call(offered_ + 1).step <= progress_.step) return offer();
  return next_due() > progress_.step ? resume() : adopt();
}

// The step follows the calls: it jumps in a region that is behind them, and stands still in one
// that is a whole interval ahead.
bool Machine::work_elastically() {
  const std::int64_t every = schedule_.latest.tuning.sync.every;
  const bool lagging = steps_without_update_ > kMaxLag * every;
  const Round called = std::min(pooled_.called, adopted_ + layout_->fragment_count());
  progress_.step = std::max(progress_.step, schedule_.call(called).step);
  if (offered_ < called || (lagging && offered_ == adopted_)) return offer();
  if (adopted_ < pooled_.arrived || lagging) return adopt();

  progress_.step = std::min(progress_.step, schedule_.call(offered_ + 1).step + every);
  const Round before = reached_;
  reached_ = std::max(reached_, adopted_);
  while (schedule_.call(reached_ + 1).step <= progress_.step) ++reached_;
  if (rank_ == 0 && reached_ > std::max(before, adopted_)) send(Reached{reached_});
  return resume();
}

// A region that is done offers as far ahead as the fragments allow. Its offers are the same as if
// it waited for each update in turn, and the regions that still train never wait for it.
bool Machine::work_on_leaving() {
  if (activity_ == Activity::draining && !has_unoffered()) {
    const auto holds_work = [](const Outgoing& each) { return each.taken > 0; };
    if (std::ranges::any_of(outgoing_, holds_work)) return adopt();
    chores_.part_as = RegionState::drained;
    return true;
  }
  return can_offer() ? offer() : adopt();
}

bool Machine::work_on_chores() {
  if (std::exchange(chores_.install, false)) return start_work(Install{});
  if (std::exchange(chores_.reset, false)) return start_work(Reset{});
  if (chores_.save) {
    const bool leaving = chores_.part_as == RegionState::stopped;
    if (leaving && packing_ > 0) return false;
    chores_.save = false;
    return start_work(Save{place(leaving), std::exchange(chores_.milestone, false)});
  }
  const RegionState as = *std::exchange(chores_.part_as, std::nullopt);
  phase_ = Phase::parting;
  parting_ = {as == RegionState::finished ? final_digest_ : 0, as};
  send(*parting_);
  return true;
}

bool Machine::work_on_halting() {
  if (phase_ >= Phase::catching_up && !std::exchange(saved_on_halting_, packing_ == 0)) {
    return packing_ == 0 && start_work(Save{place(phase_ == Phase::live)});
  }
  return end(
      pooled_.halt == Vote::Halting::asked_for ? Error::Cause::stopped : Error::Cause::failed,
      halt_reason_.empty() ? "another rank of its region has had to halt" : halt_reason_);
}

// The ranks wait for each other on the host, so that none is left inside a device's collective. A
// rank comes once it has what the next piece of work needs, or a reason not to do that.
bool Machine::pool_if(bool ready) {
  const bool news = own_.rejoin || own_.halt != Vote::Halting::no ||
                    (own_.drain && !pooled_.drain && phase_ == Phase::live);
  if (!ready && !news) return false;
  if (ranks_ > 1) return start_work(Pool{vote()});
  pooled_ = vote();
  return true;
}

bool Machine::start_work(Effect effect) {
  busy_ = true;
  effects_.push_back(std::move(effect));
  return true;
}

bool Machine::resume() {
  request_ = Request::none;
  effects_.emplace_back(Resume{progress_.step});
  return true;
}

bool Machine::end(Error::Cause cause, const std::string& reason) {
  return start_work(End{{cause, reason}});
}

// ---- Offering

bool Machine::has_unoffered() const {
  return std::ranges::min(samples_offered_) < progress_.samples;
}

bool Machine::offer() {
  const Call call = schedule_.call(++offered_);
  const std::int64_t samples =
      progress_.samples - std::exchange(samples_offered_[call.fragment], progress_.samples);
  const bool drained = activity_ != Activity::training && !has_unoffered();
  const Offer offer{call.round, progress_.step, samples, progress_.counts_steps && samples > 0,
                    drained,    activity_,      adopted_};
  outgoing_.push_back({{call, offer, samples}, now_});
  send(offer);
  return samples == 0 || start_work(Quantise{call});
}

void Machine::on(const Quantised& event) {
  const Call& call = outgoing_.back().call;
  for (const auto& [chunk, codes] : event.codes) {
    effects_.emplace_back(
        Pack{call.round, chunk, call.codec_for(layout_->chunks()[chunk].kind), codes});
  }
  packing_ += event.codes.size();
  busy_ = event.more;
}

// A chunk is kept until its update comes, in case it must be sent again.
void Machine::on(const Packed& event) {
  --packing_;
  for (Outgoing& each : outgoing_) {
    if (each.offer.round != event.round) continue;
    each.packed[event.chunk] = event.packed;
    send(OfferChunk{event.round, event.chunk, event.packed});
  }
}

// ---- Adopting

void Machine::receive(const Called& message) { own_.called = std::max(own_.called, message.round); }

void Machine::receive(const UpdateChunk& message) {
  if (std::optional<Unpack> work = inbox_.add(message)) effects_.emplace_back(std::move(*work));
}

void Machine::on(const Unpacked& event) {
  const Round before = inbox_.arrived();
  inbox_.add(event);
  note_arrivals(before);
}

void Machine::receive(const Update& message) {
  const Round before = inbox_.arrived();
  inbox_.add(message);
  note_arrivals(before);
}

void Machine::note_arrivals(Round before) {
  for (Outgoing& each : outgoing_) {
    if (each.offer.round <= before || each.offer.round > inbox_.arrived()) continue;
    last_round_trip_ = now_ - each.made_at;
    each.packed.clear();
  }
}

bool Machine::adopt() {
  const Round round = adopted_ + 1;
  if (pooled_.arrived < round) return pool_if(inbox_.arrived() >= round);

  Inbox::Entry entry = inbox_.take(round);
  const Update& update = *entry.update;
  Adopt work{schedule_.call(round), false, std::move(entry.codes)};
  Outcome outcome = Outcome::missed;
  std::int64_t taken = 0;
  if (!outgoing_.empty() && outgoing_.front().call.round == round) {
    work.call = outgoing_.front().call;
    outcome = update.outcome;
    taken = outgoing_.front().taken;
    outgoing_.pop_front();
  }
  work.call.sync.codec_down = entry.codec;

  const int fragment = work.call.fragment;
  const bool excused = round <= terms_.excused;
  if (round <= joined_at_ || outcome == Outcome::reset) {
    work.call.sync.mix = 0;
  } else if (outcome == Outcome::counted) {
    work.offered = taken > 0;
  } else if (missed_[fragment] && activity_ == Activity::training) {
    samples_offered_[fragment] = progress_.samples;  // Or it would come to outweigh the others.
  } else {
    work.keeps_work = true;
    samples_offered_[fragment] -= taken;
  }
  missed_[fragment] = work.keeps_work && !excused;

  if (outcome == Outcome::reset) {
    chores_.install = chores_.reset = true;
    std::ranges::fill(samples_offered_, progress_.samples);
    for (Outgoing& each : outgoing_) each.taken = 0;
  }
  if (update.schedule && update.schedule->latest.after > schedule_.latest.after) {
    schedule_ = *update.schedule;
  }
  if (update.last) {
    expect(activity_ != Activity::training, "the last update too soon");
    chores_ = {.install = true, .part_as = RegionState::finished};
  } else if (round > terms_.round) {
    chores_.save = update.stop || (update.save && !excused);
    chores_.milestone = chores_.save && update.milestone;
    if (update.stop) chores_.part_as = RegionState::stopped;
  }
  adopted_ = round;
  digest_ = update.digest;
  expected_[round] = update.owned_digest;
  steps_without_update_ = 0;
  return start_work(std::move(work));
}

void Machine::on(const Adopted& event) {
  busy_ = false;
  if (event.owned_digest) on(Digested{adopted_, *event.owned_digest});
}

void Machine::on(const Digested& event) {
  const auto expected = expected_.extract(event.round);
  if (expected) check_digest(event.round, event.owned_digest, expected.mapped());
}

// ---- Saving

HeldAnchor Machine::holding() const {
  return {terms_.run, adopted_, std::min(progress_.step, schedule_.call(adopted_).step)};
}

Place Machine::place(bool leaving) const {
  Place place{{holding(), ranks_, progress_.step, offered_, schedule_}};
  if (!leaving) return place;
  Bookmark& bookmark = place.bookmark;
  bookmark.holding.heir_of = terms_.leader;
  for (const std::int64_t offered : samples_offered_) {
    bookmark.unoffered.push_back(progress_.samples - offered);
  }
  for (const Outgoing& each : outgoing_) {
    bookmark.offers.push_back(each);
    place.offers[each.offer.round] = each.packed;
  }
  return place;
}

}  // namespace farsync::rank
