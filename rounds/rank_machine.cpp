#include "rounds/rank_machine.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace farsync::rank {

Effects Machine::handle(Time now, Event event) {
  now_ = now;
  std::visit([this](auto& each) { this->on(each); }, event);
  return std::exchange(effects_, {});
}

Step Machine::next_due() const {
  const Step offer = next_call().step;
  return open_.empty() ? offer : std::min(offer, open_.front().call.adoption_step());
}

void Machine::receive(const auto& /*unexpected*/) {
  expect(false, "a message not meant for ranks");
}

void Machine::on(Received& event) {
  std::visit([this](auto& message) { this->receive(message); }, event.message);
}

void Machine::receive(const Failure& message) { fail("{}", message.reason); }

// ---- Joining

void Machine::on(const Opening&) {
  phase_ = Phase::opening;
  effects_.emplace_back(Send{Enter{}});
}

void Machine::receive(const Welcome& message) {
  expect(phase_ == Phase::opening, "a second welcome");
  welcome_ = message;
  resume();
}

void Machine::on(Meeting& event) {
  phase_ = Phase::meeting;
  effects_.emplace_back(Send{Meet{rank_, ranks_, std::move(event.address)}});
}

void Machine::receive(Roster& message) {
  expect(phase_ == Phase::meeting && std::ssize(message.addresses) == ranks_, "a wrong roster");
  roster_ = std::move(message);
  resume();
}

void Machine::on(Joining& event) {
  phase_ = Phase::joining;
  layout_ = std::move(event.layout);
  owned_chunks_ = owned_by(layout_->synchronised(), rank_, ranks_).size();
  samples_offered_.assign(layout_->fragment_count(), 0);
  if (rank_ == 0) effects_.emplace_back(Send{std::move(event.model)});
  effects_.emplace_back(Send{Join{event.owned_digest}});
}

void Machine::receive(const Upload&) {
  expect(phase_ == Phase::joining && !admit_, "a request for the first anchor");
  effects_.emplace_back(SendAnchor{});
}

void Machine::receive(const Admit& message) {
  expect(phase_ == Phase::joining && !admit_, "a second admission");
  admit_ = message;
  install_if_downloaded();
}

void Machine::receive(const AnchorChunk& message) {
  expect(phase_ == Phase::joining && (!admit_ || admit_->download), "a chunk of the anchor");
  expect_owned(layout_->synchronised(), message.chunk);
  expect(download_.emplace(message.chunk, message.payload).second, "a chunk twice");
  install_if_downloaded();
}

void Machine::install_if_downloaded() {
  if (admit_ && download_.size() == (admit_->download ? owned_chunks_ : 0)) {
    effects_.emplace_back(Install{std::exchange(download_, {})});
  }
}

void Machine::on(const Installed& event) {
  if (phase_ == Phase::leaving) {
    effects_.emplace_back(Send{Finish{event.owned_digest}});
  } else if (event.owned_digest == admit_->owned_digest) {
    effects_.emplace_back(Send{Ready{}});
  } else {
    fail("the first anchor arrived with the digest {}, and the coordinator has {}",
         to_hex(event.owned_digest), to_hex(admit_->owned_digest));
  }
}

void Machine::receive(const Start&) {
  expect(phase_ == Phase::joining && admit_, "a start");
  resume();
}

// ---- Rounds

void Machine::on(const Stepped& event) {
  phase_ = Phase::stepping;
  progress_ = event.progress;
  proceed();
}

void Machine::on(const Finishing& event) {
  phase_ = Phase::finishing;
  progress_ = event.progress;
  proceed();
}

// Hands the trainer its next piece of work, if it is waiting for one and there is one.
//
// A region that is done offers as far ahead as the fragments allow. Its offers are the same as if
// it waited for each update in turn, and the regions that still train never wait for it.
void Machine::proceed() {
  const bool finishing = phase_ == Phase::finishing;
  while (!trainer_busy_ && (finishing || phase_ == Phase::stepping)) {
    const bool fragment_free = std::ssize(open_) < layout_->fragment_count();
    if (fragment_free && (finishing || next_call().step <= progress_.step)) {
      offer();
    } else if (!finishing && next_due() > progress_.step) {
      resume();
    } else if (OpenRound& oldest = open_.front(); oldest.complete()) {
      trainer_busy_ = true;
      effects_.emplace_back(Adopt{oldest.call, oldest.offered, oldest.codes});
    } else {
      return;
    }
  }
}

void Machine::offer() {
  const Call call = next_call();
  const std::int64_t samples =
      progress_.samples - std::exchange(samples_offered_[call.fragment], progress_.samples);
  const bool drained =
      phase_ == Phase::finishing && std::ranges::min(samples_offered_) == progress_.samples;

  last_offered_ = call.round;
  open_.push_back(
      {call, now_, samples > 0, owned_by(layout_->fragment(call.fragment), rank_, ranks_).size()});
  effects_.emplace_back(
      Send{Offer{call.round, progress_.step, samples, progress_.counts_steps, drained}});
  if (samples > 0) {
    trainer_busy_ = true;
    effects_.emplace_back(Quantise{call});
  }
}

void Machine::on(const Quantised& event) {
  const Call& call = open_.back().call;
  for (const auto& [chunk, codes] : event.codes) {
    effects_.emplace_back(
        Pack{call.round, chunk, call.codec_for(layout_->chunks()[chunk].kind), codes});
  }
  trainer_busy_ = false;
  proceed();
}

void Machine::on(const Packed& event) {
  effects_.emplace_back(Send{OfferChunk{event.round, event.chunk, event.packed}});
}

void Machine::receive(const UpdateChunk& message) {
  const Call& call = open_round(message.round).call;
  expect_owned(layout_->fragment(call.fragment), message.chunk);
  const Chunk& chunk = layout_->chunks()[message.chunk];
  effects_.emplace_back(
      Unpack{call.round, chunk.index, call.codec_for(chunk.kind), chunk.blocks, message.payload});
}

void Machine::on(const Unpacked& event) {
  OpenRound& round = open_round(event.round);
  expect(round.codes.emplace(event.chunk, event.codes).second, "a chunk twice");
  note_arrival(round);
}

void Machine::receive(const Update& message) {
  OpenRound& round = open_round(message.round);
  expect(!round.update, "an update twice");
  expect(!message.last || phase_ == Phase::finishing, "the last update too soon");
  round.update = message;
  note_arrival(round);
}

void Machine::note_arrival(const OpenRound& round) {
  if (!round.complete()) return;
  last_round_trip_ = now_ - round.offered_at;
  proceed();
}

void Machine::on(const Adopted& event) {
  const Update update = *open_.front().update;
  if (event.owned_digest != update.owned_digest) {
    fail("after round {} its share of the anchor has the digest {}, and the coordinator's has {}",
         update.round, to_hex(event.owned_digest), to_hex(update.owned_digest));
  }
  open_.pop_front();
  last_adopted_ = update.round;
  digest_ = update.digest;
  trainer_busy_ = false;
  if (update.last) {
    phase_ = Phase::leaving;
    effects_.emplace_back(Install{});
  }
  proceed();
}

void Machine::receive(const Finished&) {
  expect(phase_ == Phase::leaving, "the end of the run too soon");
  resume();
  phase_ = Phase::finished;
}

// ---- Helpers

void Machine::resume() {
  phase_ = Phase::idle;
  effects_.emplace_back(Resume{});
}

void Machine::expect(bool condition, std::string_view what) const {
  if (!condition) fail("the coordinator broke the protocol: it sent {}", what);
}

void Machine::expect_owned(std::span<const Chunk> chunks, std::size_t chunk) const {
  expect(contains(chunks, chunk) && layout_->chunks()[chunk].owner(ranks_) == rank_,
         "a chunk that this rank does not own");
}

Machine::OpenRound& Machine::open_round(Round round) {
  expect(last_adopted_ < round && round <= last_offered_, "an update for a round that is not open");
  return open_[round.number - last_adopted_.number - 1];
}

}  // namespace farsync::rank
