#include "store/replay.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "compression/codec.h"
#include "store/log_reader.h"

namespace farsync {
namespace {

using coordinator::PastRound;

// A few bytes can describe terabytes. So the files must be large enough for the model's values
// before memory is spent on its layout.
Layout read_layout(const Disk& disk, const std::string& snapshot) {
  auto manifest = RecordReader(disk, kModelName).first<Manifest>();
  std::uint64_t in_model = 0, in_snapshot = 0;
  for (const TensorSpec& tensor : manifest.model.tensors) {
    (is_synchronised(tensor.kind) ? in_snapshot : in_model) +=
        count_of(tensor.shape) * size_of(tensor.stored_as);
  }
  const auto check_size = [&](const std::string& name, std::uint64_t wanted) {
    const std::unique_ptr<File> holder = disk.open(name);
    if (holder->size() >= wanted) return;
    fail("cannot use {}: it is cut short at {} bytes, and the model's values in it take {}",
         holder->name(), holder->size(), wanted);
  };
  check_size(kModelName, in_model);
  check_size(snapshot, in_snapshot);
  return {std::move(manifest.model.tensors), manifest.fragments};
}

// Applies a snapshot's records and then the logs'. Each fails if it cannot follow those before it.
class Replay {
 public:
  Replay(const Disk& disk, const std::string& snapshot) {
    RecordReader file(disk, snapshot);
    checkpoint_ = file.first<Checkpoint>();
    const auto layout = std::make_shared<Layout>(read_layout(disk, snapshot));
    state_ = std::make_shared<OuterState>(layout);
    history_ = {layout, checkpoint_.round, checkpoint_.step, checkpoint_.course,
                coordinator::Digests(layout->synchronised().size())};
    while (std::optional<Record> record = file.next_of_whole()) {
      blaming(file, [&] { std::visit([this](auto& each) { this->load(each); }, *record); });
    }
    blaming(file, [this] { check_snapshot(); });
  }

  const Checkpoint& checkpoint() const { return checkpoint_; }
  Step step() const { return history_.step; }

  // Standings in logs before the snapshot's own are in the snapshot already.
  void follow(LogReader& log, std::int64_t snapshot, std::optional<Step> step) {
    bool past_step = false;
    while (std::optional<Record> record = log.next()) {
      const auto* closed = std::get_if<RoundClosed>(&*record);
      past_step |= closed != nullptr && step && closed->step > *step;
      if (past_step && unverified_.empty()) break;
      if (past_step && !std::holds_alternative<RoundMerged>(*record)) continue;
      if (log.number() < snapshot && std::holds_alternative<Standings>(*record)) continue;
      blaming(log.file(), [&] { std::visit([this](auto& each) { this->apply(each); }, *record); });
    }
  }

  // Only the updates that are still kept at the end are worth packing.
  Replayed finish() && {
    for (auto& kept : history_.kept) {
      if (kept->closed->call.round <= checkpoint_.round) continue;
      auto past = std::make_shared<PastRound>(*kept);
      for (KeptChunk& chunk : past->chunks) {
        if (chunk.payload.empty()) continue;
        const Kind kind = history_.layout->chunks()[chunk.chunk].kind;
        chunk.payload = pack(past->closed->call.update_codec_for(kind), chunk.payload.bytes());
      }
      kept = std::move(past);
    }
    return {std::move(history_), std::move(state_)};
  }

 private:
  static void blaming(const RecordReader& file, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      file.damaged(error.what());
    }
  }

  // ---- From the snapshot

  void check_snapshot() const {
    if (history_.digests.whole() != checkpoint_.digest) {
      fail("its anchor does not have the digest that it states");
    }
    if (anchor_chunks_.size() != history_.layout->synchronised().size()) {
      fail("it has {} of the anchor's {} chunks", anchor_chunks_.size(),
           history_.layout->synchronised().size());
    }
    check_fragments(history_.course);
    Round expected = checkpoint_.round + -std::ssize(history_.kept);
    for (const auto& past : history_.kept) {
      const Call& call = past->closed->call;
      if (call.round != ++expected) {
        fail("it has the update of round {} in place of round {}", call.round, expected);
      }
    }
  }

  void check_fragments(const Course& course) const {
    for (const Era& era : {course.schedule.former, course.schedule.latest}) {
      if (era.tuning.sync.fragments == history_.layout->fragment_count()) continue;
      fail("its schedule has {} fragments, and the model has {}", era.tuning.sync.fragments,
           history_.layout->fragment_count());
    }
  }

  void load(const auto& /*other*/) { fail("that record does not belong in a snapshot"); }
  void load(Standings& standings) { apply(standings); }
  void load(RoundClosed& closed) { loading_ = {std::make_shared<RoundClosed>(std::move(closed))}; }

  void load(KeptChunk& chunk) {
    if (!contains(history_.layout->synchronised(), chunk.chunk)) fail("a chunk does not fit");
    loading_.chunks.push_back(std::move(chunk));
  }

  void load(RoundMerged& merged) {
    if (!loading_.closed) fail("an update has no round");
    loading_.digest = merged.digest;
    history_.kept.push_back(std::make_shared<PastRound>(std::exchange(loading_, {})));
  }

  void load(StateChunk& chunk) {
    const Digest digest = state_->load(chunk);
    if (chunk.plane != Plane::anchor) return;
    history_.digests.set(chunk.chunk, digest);
    anchor_chunks_.insert(chunk.chunk);
  }

  // ---- From the logs

  void apply(const auto& /*other*/) { fail("that record does not belong in a log"); }
  void apply(Status& /*status*/) {}

  void apply(Standings& standings) {
    std::vector<Standing>& all = history_.standings;
    for (Standing& standing : standings.regions) {
      while (std::ssize(all) <= standing.region) all.push_back({static_cast<int>(all.size())});
      all[standing.region] = std::move(standing);
    }
  }

  void apply(LoggedOffer& offer) {
    if (offer.round <= history_.round) return;
    offers_[offer.round][{offer.region, offer.chunk}] = offer.payload;
  }

  void apply(RoundClosed& record) {
    const Round round = record.call.round;
    if (round <= checkpoint_.round) return;
    if (round != history_.round + 1 ||
        record.call.sync.fragments != history_.layout->fragment_count()) {
      fail("round {} cannot follow round {}", round, history_.round);
    }
    check_fragments(record.course);
    PastRound past{std::make_shared<RoundClosed>(std::move(record))};
    const RoundClosed& closed = *past.closed;
    for (const Chunk& chunk : history_.layout->fragment(closed.call.fragment)) {
      past.chunks.push_back({round, chunk.index, history_.digests.of(chunk.index)});
      if (std::ranges::max(closed.samples) > 0) merge(closed, chunk, past.chunks.back());
    }
    offers_.erase(round);
    unverified_[round] = past.digest = history_.digests.whole();
    history_.add(std::make_shared<PastRound>(std::move(past)));
  }

  void apply(RoundMerged& merged) {
    const auto replayed = unverified_.find(merged.round);
    if (replayed != unverified_.end() && replayed->second != merged.digest) {
      fail("round {} replays to the digest {}, and the coordinator had {}", merged.round,
           to_hex(replayed->second), to_hex(merged.digest));
    }
    unverified_.erase(unverified_.begin(), unverified_.upper_bound(merged.round));
  }

  void merge(const RoundClosed& closed, const Chunk& chunk, KeptChunk& kept) {
    std::vector<Payload> codes(closed.samples.size());
    for (std::size_t region = 0; region < codes.size(); ++region) {
      if (closed.samples[region] == 0) continue;
      const auto packed = offers_[closed.call.round].extract({region, chunk.index});
      if (!packed) fail("round {} lacks chunk {} of an offer", closed.call.round, chunk.index);
      codes[region] = unpack(closed.call.codec_for(chunk.kind), chunk.blocks, packed.mapped());
    }
    const OuterState::Merged merged = state_->merge(closed, chunk.index, codes);
    kept.payload = merged.codes;
    history_.digests.set(chunk.index, kept.digest = merged.digest);
  }

  Checkpoint checkpoint_;
  coordinator::History history_;
  std::shared_ptr<OuterState> state_;
  PastRound loading_;
  std::set<std::size_t> anchor_chunks_;  // Those that the snapshot has given.
  std::map<Round, std::map<std::pair<int, std::size_t>, Payload>> offers_;
  std::map<Round, Digest> unverified_;
};

Step step_of(const Disk& disk, const std::string& snapshot) {
  return RecordReader(disk, snapshot).first<Checkpoint>().step;
}

// A milestone outlives its logs, and a power cut may bring back any of the files that were pruned.
bool has_logs_from(const Catalogue& files, std::int64_t first) {
  return std::distance(files.logs.lower_bound(first), files.logs.end()) ==
         files.next_number() - first;
}

// Before its first snapshot a run has nothing to lose. With rounds and no snapshot, it has lost
// one.
void check_has_no_rounds(const Disk& disk, const Catalogue& files) {
  if (files.logs.empty()) return;
  LogReader log(disk, files, files.logs.begin()->first, Round{});
  while (const std::optional<Record> record = log.next(RecordReader::Chunks::skip)) {
    if (std::holds_alternative<RoundClosed>(*record)) {
      log.file().damaged("it has rounds, and the snapshot that they start from is missing");
    }
  }
}

}  // namespace

std::optional<Replayed> replay(const Disk& disk, std::optional<Step> step) {
  const Catalogue files(disk);
  if (files.snapshots.empty()) {
    check_has_no_rounds(disk, files);
    return std::nullopt;
  }
  auto snapshot = files.snapshots.rbegin();
  for (Step earliest; step; ++snapshot) {
    if (snapshot == files.snapshots.rend()) {
      refuse(
          "the oldest anchor that is kept is that of step {}: `checkpoint.keep` and "
          "`checkpoint.keep_every` say which are",
          earliest);
    }
    earliest = step_of(disk, snapshot->second);
    if (earliest <= *step) break;
  }

  Replay replay(disk, snapshot->second);
  const Checkpoint& checkpoint = replay.checkpoint();
  if (snapshot == files.snapshots.rbegin() || has_logs_from(files, checkpoint.first_log)) {
    LogReader log(disk, files, checkpoint.first_log, checkpoint.round);
    replay.follow(log, snapshot->first, step);
  }
  if (step && replay.step() < *step) {
    // The anchors that a rewind has left behind lie on no path from here, but can be asked for.
    for (const auto& [number, name] : files.snapshots | std::views::reverse) {
      if (step_of(disk, name) == *step) return Replay(disk, name).finish();
    }
  }
  return std::move(replay).finish();
}

std::optional<Replayed> recover(Disk& disk) {
  for (const std::string& name : disk.list()) {
    if (name.ends_with(kDraftSuffix)) disk.remove(name);
  }
  const Catalogue files(disk);
  if (files.snapshots.empty()) {
    check_has_no_rounds(disk, files);
    for (const auto& [number, name] : files.logs) disk.remove(name);
    return std::nullopt;
  }
  const auto& [number, snapshot] = *files.snapshots.rbegin();
  Replay replay(disk, snapshot);
  LogReader log(disk, files, replay.checkpoint().first_log, replay.checkpoint().round);
  replay.follow(log, number, std::nullopt);
  disk.truncate(log_name(log.number()), log.file().offset());
  return std::move(replay).finish();
}

}  // namespace farsync
