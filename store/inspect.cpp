#include "store/inspect.h"

#include <algorithm>

#include "store/log_reader.h"
#include "store/replay.h"

namespace farsync {
namespace {

// Nothing if none of the logs from this one on has a status.
std::optional<Status> status_from(const Disk& disk, const Catalogue& files, std::int64_t first) {
  // A status is no part of the anchor, so damage to the last log only makes it older.
  LogReader log(disk, files, first, Round{INT64_MAX});
  std::optional<Status> status;
  RoundMerged merged;
  RoundClosed closed;
  while (std::optional<Record> record = log.next(RecordReader::Chunks::skip)) {
    if (auto* logged = std::get_if<Status>(&*record)) {
      status = std::move(*logged);
    } else if (auto* round = std::get_if<RoundClosed>(&*record)) {
      if (status) status->reason.clear();  // What it waited for has come.
      closed = std::move(*round);
    } else if (const auto* result = std::get_if<RoundMerged>(&*record)) {
      merged = *result;
    }
  }
  if (!status) return std::nullopt;
  if (closed.call.round > status->round) {
    status->round = closed.call.round;
    status->step = std::max(status->step, closed.step);
    status->digest.reset();
  }
  if (merged.round == status->round && merged.round > Round{}) status->digest = merged.digest;
  return status;
}

Layout layout_of(const Manifest& manifest) { return {manifest.model.tensors, manifest.fragments}; }

}  // namespace

Snapshot read_model(const Disk& disk, std::optional<Step> step) {
  const std::optional<Replayed> replayed = replay(disk, step);
  if (!replayed) fail("the run has no anchor yet: its first region has not joined");
  const coordinator::History& history = replayed->history;
  Snapshot snapshot{history.layout, history.round, history.step};
  for (const Chunk& chunk : history.layout->synchronised()) {
    snapshot.chunks.push_back(replayed->state->anchor(chunk.index));
  }
  snapshot.chunks.resize(history.layout->chunks().size());
  for (const FrozenChunk& each : read_frozen_chunks(disk))
    snapshot.chunks[each.chunk] = each.payload;
  for (const Chunk& chunk : history.layout->unsynchronised()) {
    if (!snapshot.chunks[chunk.index].empty()) continue;
    fail("cannot use {}: it lacks the values of {}", kModelName,
         history.layout->describe(chunk.index));
  }
  return snapshot;
}

FrozenReader::FrozenReader(const Disk& disk)
    : file_(disk, kModelName), layout_(layout_of(file_.first<Manifest>())) {}

std::optional<FrozenChunk> FrozenReader::next() {
  const std::optional<Record> record = file_.next_of_whole();
  if (!record) return std::nullopt;
  const auto* values = std::get_if<FrozenChunk>(&*record);
  if (values == nullptr || !contains(layout_.unsynchronised(), values->chunk) ||
      values->payload.size() != layout_.stored_bytes(layout_.chunks()[values->chunk])) {
    file_.damaged("a chunk does not fit the layout");
  }
  return *values;
}

std::vector<FrozenChunk> read_frozen_chunks(const Disk& disk) {
  FrozenReader file(disk);
  std::vector<FrozenChunk> chunks;
  while (std::optional<FrozenChunk> chunk = file.next()) chunks.push_back(std::move(*chunk));
  return chunks;
}

Status read_status(const Disk& disk) {
  const Catalogue files(disk);
  for (auto log = files.logs.rbegin(); log != files.logs.rend(); ++log) {
    if (std::optional<Status> status = status_from(disk, files, log->first)) return *status;
  }
  return {};
}

std::vector<KeptAnchor> kept_anchors(const Disk& disk) {
  std::vector<KeptAnchor> anchors;
  for (const auto& [number, name] : Catalogue(disk).snapshots) {
    const auto checkpoint = RecordReader(disk, name).first<Checkpoint>();
    anchors.push_back({checkpoint.step, checkpoint.round, is_milestone(name)});
  }
  return anchors;
}

}  // namespace farsync
