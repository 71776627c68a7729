#include "store/replay.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "compression/codec.h"
#include "core/error.h"
#include "store/log.h"
#include "store/outer_state.h"

namespace farsync {
namespace {

// Applies records in the log's order. Each fails if the record cannot follow those before it.
class Replay {
 public:
  void apply(const Manifest& manifest) {
    snapshot_ = {std::make_shared<Layout>(manifest.model.tensors, manifest.fragments),
                 manifest.round, manifest.step};
    snapshot_.chunks.resize(snapshot_.layout->chunks().size());
    digests_.resize(snapshot_.layout->synchronised().size());
    state_.emplace(snapshot_.layout);
  }

  void apply(const AnchorChunk& values) {
    const Digest digest = state().load(values);
    digests_[values.chunk] = digest;
  }

  void apply(const FrozenChunk& values) {
    const Layout& layout = state().layout();
    if (!contains(layout.unsynchronised(), values.chunk) ||
        values.payload.size() != layout.stored_bytes(layout.chunks()[values.chunk])) {
      fail("chunk {} does not fit the layout", values.chunk);
    }
    snapshot_.chunks[values.chunk] = values.payload;
  }

  void apply(const LoggedOffer& offer) {
    offers_[offer.round][{offer.region, offer.chunk}] = offer.payload;
  }

  void apply(const RoundClosed& closed) {
    const Call& call = closed.call;
    if (!anchored_ || call.round != snapshot_.round + 1 ||
        call.sync.fragments != state().layout().fragment_count()) {
      fail("round {} cannot follow round {}", call.round, snapshot_.round);
    }
    if (std::ranges::max(closed.samples) > 0) {
      for (const Chunk& chunk : state().layout().fragment(call.fragment)) merge(closed, chunk);
    }
    offers_.erase(call.round);
    snapshot_.round = call.round;
    snapshot_.step = closed.step;
    unverified_[call.round] = digest();
  }

  void apply(const RoundMerged& merged) {
    if (!std::exchange(anchored_, true)) unverified_[snapshot_.round] = digest();
    const auto replayed = unverified_.extract(merged.round);
    if (replayed && replayed.mapped() != merged.digest) {
      fail("round {} replays to the digest {}, and the coordinator had {}", merged.round,
           to_hex(replayed.mapped()), to_hex(merged.digest));
    }
  }

  void apply(const Status& /*status*/) {}

  bool verified() const { return unverified_.empty(); }

  Snapshot finish() && {
    if (!anchored_) fail("the run has no anchor yet: its first region has not joined");
    for (const Chunk& chunk : snapshot_.layout->synchronised()) {
      snapshot_.chunks[chunk.index] = state().anchor(chunk.index);
    }
    return std::move(snapshot_);
  }

 private:
  OuterState& state() {
    if (!state_) fail("a chunk comes before the model");
    return *state_;
  }

  Digest digest() const { return std::reduce(digests_.begin(), digests_.end()); }

  void merge(const RoundClosed& closed, const Chunk& chunk) {
    std::vector<Payload> codes(closed.samples.size());
    for (std::size_t region = 0; region < codes.size(); ++region) {
      if (closed.samples[region] == 0) continue;
      const auto packed = offers_[closed.call.round].extract({region, chunk.index});
      if (!packed) fail("round {} lacks chunk {} of an offer", closed.call.round, chunk.index);
      codes[region] = unpack(closed.call.codec_for(chunk.kind), chunk.blocks, packed.mapped());
    }
    digests_[chunk.index] = state().merge(closed, chunk.index, codes).digest;
  }

  Snapshot snapshot_;
  std::optional<OuterState> state_;
  bool anchored_ = false;
  std::vector<Digest> digests_;
  std::map<Round, std::map<std::pair<int, std::size_t>, Payload>> offers_;
  std::map<Round, Digest> unverified_;
};

}  // namespace

Snapshot replay(const Disk& disk, std::optional<Step> step) {
  LogReader log(disk);
  Replay replay;
  bool past_step = false;
  while (const std::optional<Record> record = log.next()) {
    const auto* closed = std::get_if<RoundClosed>(&*record);
    past_step |= closed != nullptr && step && closed->step > *step;
    if (past_step && !std::holds_alternative<RoundMerged>(*record)) {
      if (replay.verified()) break;
      continue;
    }
    try {
      std::visit([&](const auto& each) { replay.apply(each); }, *record);
    } catch (const Error& error) {
      log.damaged(error.what());
    }
  }
  return std::move(replay).finish();
}

std::vector<FrozenChunk> read_frozen_chunks(const Disk& disk) {
  LogReader log(disk);
  std::vector<FrozenChunk> chunks;
  while (const std::optional<Record> record = log.next()) {
    if (std::holds_alternative<RoundMerged>(*record)) break;
    if (const auto* chunk = std::get_if<FrozenChunk>(&*record)) chunks.push_back(*chunk);
  }
  return chunks;
}

Status read_status(const Disk& disk) {
  LogReader log(disk);
  Status status;
  std::optional<RoundMerged> last_merged;
  while (std::optional<Record> record = log.next(LogReader::Chunks::skip)) {
    if (auto* logged = std::get_if<Status>(&*record)) {
      logged->round = std::max(logged->round, status.round);
      logged->step = std::max(logged->step, status.step);
      status = std::move(*logged);
    } else if (const auto* closed = std::get_if<RoundClosed>(&*record)) {
      status.reason.clear();  // What it waited for has come.
      status.round = closed->call.round;
      status.step = std::max(status.step, closed->step);
    } else if (const auto* merged = std::get_if<RoundMerged>(&*record)) {
      last_merged = *merged;
    }
  }
  status.digest.reset();
  if (last_merged && last_merged->round == status.round) status.digest = last_merged->digest;
  return status;
}

}  // namespace farsync
