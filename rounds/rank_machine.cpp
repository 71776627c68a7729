// A rank's connection to the coordinator, and its way into the run. rank_rounds.cpp has the rest.
#include "rounds/rank_machine.h"

#include <algorithm>
#include <utility>

#include "core/random.h"
#include "core/units.h"

namespace farsync::rank {
namespace {

// A rank whose anchor goes wrong this often has a fault that no download will cure.
constexpr int kMaxMismatches = 3;

}  // namespace

Effects Machine::handle(Time now, Event event) {
  now_ = now;
  std::visit([this](auto& each) { this->on(each); }, event);
  const auto trainer_waits = [this] {
    return !busy_ && request_ != Request::none && request_ != Request::finished;
  };
  while (trainer_waits() && work()) {
  }
  return std::exchange(effects_, {});
}

Vote Machine::vote() const {
  Vote vote = own_;
  vote.arrived = inbox_.arrived();
  vote.starts = !start_ ? 0 : start_->live ? 2 : 1;
  vote.upload = upload_asked_;
  return vote;
}

void Machine::on(const Pooled& event) {
  pooled_ = event.vote;
  busy_ = false;
}

void Machine::expect(bool condition, std::string_view what) const {
  if (!condition) fail("the coordinator broke the protocol: it sent {}", what);
}

void Machine::receive(const auto& /*unexpected*/) {
  expect(false, "a message not meant for ranks");
}

void Machine::on(Received& event) {
  if (!connected_) return;  // It is from a connection that has been given up.
  std::visit([this](auto& message) { this->receive(message); }, event.message);
}

void Machine::receive(const Failure& message) { fail("{}", message.reason); }

// ---- The connection

// Whatever cannot be sent now is sent when the rank has its seat again.
void Machine::send(Message message) {
  if (seated_) effects_.emplace_back(Send{std::move(message)});
}

void Machine::on(Warning& event) {
  if (seated_) return send(Notice{std::move(event.text)});
  unsent_.push_back({std::move(event.text)});
}

void Machine::on(const Lost& event) {
  connected_ = seated_ = false;
  lost_because_ = event.reason;
  if (!lost_at_) lost_at_ = now_;
}

void Machine::on(const Reconnected&) {
  connected_ = true;
  if (request_ == Request::opening) {
    effects_.emplace_back(Send{Enter{}});
  } else {
    claim_place();
  }
}

// A rank that is leaving lacks only the coordinator's farewell, and does not wait long for that.
void Machine::on(const Tick&) {
  constexpr Seconds kBeforeWelcome{600}, kDrainPatience{3};
  const Seconds patience = request_ == Request::opening ? kBeforeWelcome
                           : parting_ ? std::min(welcome_.sync.timeout, welcome_.wait)
                                      : welcome_.wait;
  if (lost_at_ && own_.drain && now_ >= *lost_at_ + kDrainPatience) {
    return receive(Halt{"its region was drained while the coordinator was away", true});
  }
  if (!lost_at_ || now_ < *lost_at_ + patience) return;
  receive(Halt{fmt::format("waited {} for the coordinator; `coordinator.wait` sets how long: {}",
                           format_duration(patience), lost_because_)});
}

void Machine::receive(const Halt& message) {
  if (own_.halt != Vote::Halting::no) return;
  own_.halt = message.asked_for ? Vote::Halting::asked_for : Vote::Halting::failed;
  halt_reason_ = message.reason;
  // Ranks that are still starting would wait for this one. Only a failure has a launcher end them.
  if (!has_met() && ranks_ > 1 && identity_.incarnation == 0) {
    own_.halt = Vote::Halting::failed;
    halt_reason_ += ", before its region's ranks had met";
  }
  connected_ = seated_ = false;
  effects_.emplace_back(HangUp{});
}

void Machine::receive(const Finished&) {
  // Only ranks that have said that they leave are told this, and the others hear of a Halt.
  if (!parting_) return receive(Halt{"the run has gone on without these ranks"});
  dismissed_ = true;
  connected_ = seated_ = false;
  effects_.emplace_back(HangUp{});
}

void Machine::claim_place() {
  if (!connected_ || !address_ || phase_ == Phase::forgetting) return;
  effects_.emplace_back(Send{Meet{rank_, ranks_, *address_, identity_.token, identity_.incarnation,
                                  start_ ? start_->run : RunId{}, inbox_.arrived(), has_met()}});
}

void Machine::take_seat() {
  seated_ = true;
  lost_at_.reset();
  for (Notice& notice : std::exchange(unsent_, {})) send(std::move(notice));
}

// ---- Joining

void Machine::on(const Opening& event) {
  request_ = Request::opening;
  identity_ = event;
  effects_.emplace_back(Send{Enter{}});
}

void Machine::receive(const Welcome& message) {
  if (request_ != Request::opening) return;
  welcome_ = message;
  lost_at_.reset();
  resume();
}

void Machine::on(Meeting& event) {
  request_ = Request::meeting;
  address_ = std::move(event.address);
  claim_place();
}

void Machine::receive(Roster& message) {
  expect(address_ && !start_ && std::ssize(message.addresses.list()) == ranks_, "a wrong roster");
  if (seated_) return;
  take_seat();
  admit_.reset();
  upload_asked_ = false;
  if (request_ == Request::meeting) {
    roster_ = std::move(message);
    resume();
  } else {
    ask_to_join();
  }
}

void Machine::on(Joining& event) {
  request_ = Request::joining;
  layout_ = std::move(event.layout);
  inbox_ = {layout_, rank_, ranks_};
  if (rank_ == 0) model_ = std::move(event.model);
  saved_ = std::move(event.saved);
  join_ = {event.owned_digest, saved_ ? saved_->bookmark.holding : HeldAnchor{}};
  ask_to_join();
}

void Machine::ask_to_join() {
  if (!join_) return;
  if (rank_ == 0) send(model_);
  send(*join_);
}

void Machine::receive(const Upload&) {
  expect(join_ && !start_, "a request for the first anchor");
  upload_asked_ = true;
}

void Machine::on(Gathered& event) {
  upload_ = std::move(event.chunks);
  busy_ = false;
}

void Machine::receive(const Admit& message) {
  expect(join_.has_value(), "an admission too soon");
  if (admit_) return;
  admit_ = message;
  ready_ = false;
  inbox_.start_after(message.round);
  report_if_ready();
}

// The download is kept apart until the Start, so that joining can begin again at any point.
void Machine::receive(const AnchorChunk& message) {
  expect(join_ && contains(layout_->synchronised(), message.chunk) &&
             layout_->chunks()[message.chunk].owner(ranks_) == rank_,
         "a chunk that this rank does not own");
  if (start_) return;
  if (std::exchange(download_round_, message.round) != message.round) download_.clear();
  download_[message.chunk] = message.payload;
  report_if_ready();
}

void Machine::report_if_ready() {
  if (!admit_ || ready_) return;
  const std::size_t owned = (layout_->synchronised().size() + ranks_ - 1 - rank_) / ranks_;
  if (admit_->download && (download_round_ == admit_->round ? download_.size() : 0) != owned)
    return;
  ready_ = true;
  send(Ready{});
}

// A Start also answers a rank that comes back, which then says again all that may have been lost.
void Machine::receive(const Start& message) {
  expect(admit_ && ready_, "a start");
  start_ = message;
  upload_.reset();
  if (seated_) return;
  take_seat();
  if (said_warm_ && !start_->live) send(Ready{true});
  if (rank_ == 0 && reached_ > adopted_) send(Reached{reached_});
  for (const Outgoing& each : outgoing_) {
    if (each.offer.round <= inbox_.arrived()) continue;
    send(each.offer);
    for (const auto& [chunk, packed] : each.packed)
      send(OfferChunk{each.offer.round, chunk, packed});
  }
  if (parting_) send(*parting_);
}

bool Machine::work_on_joining() {
  switch (phase_) {
    case Phase::forgetting: return start_work(Install{});
    case Phase::awaiting_start:
      if (std::exchange(pooled_.upload, false) && !upload_) return start_work(Gather{});
      if (upload_asked_ && !upload_) return pool_if(true);
      if (std::exchange(upload_asked_, false)) {
        for (const Message& chunk : *upload_) send(chunk);
      }
      if (pooled_.starts == 0) return pool_if(start_.has_value());
      phase_ = Phase::installing;
      take_terms();
      return start_work(Install{admit_->download ? std::exchange(download_, {}) : Chunks{}});
    case Phase::restoring:
      phase_ = Phase::catching_up;
      return std::exchange(restored_, true) || start_work(Restore{progress_.step, terms_.resumed});
    default: break;
  }

  if (adopted_ < terms_.round) return adopt();
  if (terms_.live) {
    phase_ = Phase::live;
    return true;
  }
  if (!warm_) return resume();
  if (!std::exchange(said_warm_, true)) send(Ready{true});
  if (pooled_.starts < 2) return pool_if(start_->live);
  take_terms();
  return true;
}

void Machine::take_terms() {
  const bool first = phase_ == Phase::installing;
  terms_ = *start_;
  schedule_ = terms_.schedule;
  offered_ = terms_.excused;
  progress_.step = first ? terms_.step : std::max(progress_.step, terms_.step);
  if (!first) return;

  adopted_ = admit_->round;
  joined_at_ = terms_.round;
  samples_offered_.assign(layout_->fragment_count(), progress_.samples);
  missed_.assign(layout_->fragment_count(), false);
  std::optional<Place> saved = std::exchange(saved_, std::nullopt);
  if (!terms_.resumed) return;

  expect(saved && saved->bookmark.unoffered.size() == samples_offered_.size(), "a resumption");
  const Bookmark& bookmark = saved->bookmark;
  schedule_ = bookmark.schedule;
  offered_ = bookmark.offered;
  progress_.step = bookmark.step;
  for (std::size_t i = 0; i < samples_offered_.size(); ++i) {
    samples_offered_[i] -= bookmark.unoffered[i];
  }
  for (OpenOffer each : bookmark.offers) {
    const Round round = each.offer.round;
    each.offer.drained = false;  // If the region was leaving, it no longer is.
    each.offer.activity = Activity::training;
    outgoing_.push_back({each, now_, std::move(saved->offers[round])});
    send(each.offer);
    for (const auto& [chunk, packed] : outgoing_.back().packed)
      send(OfferChunk{round, chunk, packed});
  }
}

void Machine::on(const Installed& event) {
  busy_ = false;
  final_digest_ = event.owned_digest;
  if (phase_ == Phase::forgetting) {
    phase_ = Phase::awaiting_start;
    join_->owned_digest = event.owned_digest;
    claim_place();
  } else if (phase_ == Phase::installing) {
    phase_ = Phase::restoring;
    check_digest(admit_->round, event.owned_digest, admit_->owned_digest);
  }
}

// ---- Joining again

void Machine::receive(const Rejoin& message) {
  if (parting_) return receive(Halt{message.reason});
  if (!std::exchange(own_.rejoin, true) && rank_ == 0) {
    unsent_.push_back({"its ranks joined again without a restart: " + message.reason});
  }
}

void Machine::check_digest(Round round, Digest actual, Digest expected) {
  if (actual == expected || own_.rejoin) return;
  const std::string what = fmt::format(
      "after round {} the share of the anchor in rank {} has the digest {}, and should have {}",
      round, rank_, to_hex(actual), to_hex(expected));
  if (++mismatches_ == kMaxMismatches) fail("{}", what);
  own_.rejoin = true;
  unsent_.push_back({what + ", so it fetched the anchor again"});
}

// The region gives up its work since the last round, and keeps its processes and its optimizer.
void Machine::rejoin() {
  if (phase_ != Phase::awaiting_start) join_->holding = holding();
  identity_.token = Token{scramble(static_cast<std::uint64_t>(identity_.token)) | 1};
  phase_ = Phase::forgetting;
  own_ = {.drain = own_.drain, .halt = own_.halt};
  pooled_ = {};
  inbox_ = {layout_, rank_, ranks_};
  start_.reset();
  admit_.reset();
  upload_.reset();
  upload_asked_ = false;
  download_.clear();
  outgoing_.clear();
  expected_.clear();
  chores_ = {};
  said_warm_ = false;
  reached_ = {};
  if (own_.halt != Vote::Halting::no) return;
  on(Lost{lost_because_});
  effects_.emplace_back(Reconnect{});
}

}  // namespace farsync::rank
