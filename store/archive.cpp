#include "store/archive.h"

#include <algorithm>

#include "store/catalogue.h"

namespace farsync {
namespace {

void prune(Disk& disk, int keep) {
  const Catalogue files(disk);
  if (std::ssize(files.snapshots) < keep) return;
  const auto oldest = std::prev(files.snapshots.end(), keep);
  const std::int64_t first_log = RecordReader(disk, oldest->second).first<Checkpoint>().first_log;
  for (const auto& [number, name] : files.snapshots) {
    if (number < oldest->first && !is_milestone(name)) disk.remove(name);
  }
  for (const auto& [number, name] : files.logs) {
    if (number < first_log) disk.remove(name);
  }
}

}  // namespace

void PendingSnapshot::write(Disk& disk, int keep) && {
  WholeFileWriter file(disk, name);
  file.append(checkpoint);
  file.append(Standings{history->standings});
  for (const auto& past : history->kept) {
    file.append(*past->closed);
    for (const KeptChunk& chunk : past->chunks) file.append(chunk);
    file.append(RoundMerged{past->closed->call.round, past->digest});
  }
  history.reset();
  for (StateChunk& chunk : chunks) file.append(std::exchange(chunk, {}));
  file.commit();
  prune(disk, keep);
}

Archive::Archive(Disk& disk)
    : disk_(disk), number_(Catalogue(disk).next_number()), log_(disk.create(log_name(number_))) {}

void Archive::append(const Record& record) {
  guarded([&] {
    if (std::holds_alternative<Manifest>(record)) model_.emplace(disk_, kModelName);
    if (std::holds_alternative<Manifest>(record) || std::holds_alternative<FrozenChunk>(record)) {
      return model_->append(record);
    }
    if (const auto* offer = std::get_if<LoggedOffer>(&record)) {
      first_log_of_.try_emplace(offer->round, number_);
    } else if (const auto* closed = std::get_if<RoundClosed>(&record)) {
      first_log_of_.try_emplace(closed->call.round, number_);
    } else if (const auto* merged = std::get_if<RoundMerged>(&record)) {
      first_log_of_.erase(first_log_of_.begin(), first_log_of_.upper_bound(merged->round));
    } else if (const auto* status = std::get_if<Status>(&record)) {
      status_ = *status;
    }
    farsync::append(*log_, record);
  });
}

void Archive::sync() {
  guarded([&] { log_->sync(); });
}

// Only the last log may end in a write that was cut short, so the one before is synced first.
PendingSnapshot Archive::begin_snapshot(std::shared_ptr<const coordinator::History> history,
                                        std::vector<StateChunk> chunks, bool milestone) {
  guarded([&] {
    if (model_) model_->commit();
    model_.reset();
    log_->sync();
    log_ = disk_.create(log_name(++number_));
    if (status_) farsync::append(*log_, *status_);
    log_->sync();  // The logs with the earlier statuses may soon be gone.
  });
  Checkpoint checkpoint{history->round, history->step, history->course, history->digests.whole(),
                        number_};
  for (const auto& [round, log] : first_log_of_) {
    checkpoint.first_log = std::min(checkpoint.first_log, log);
  }
  return {snapshot_name(number_, milestone), checkpoint, std::move(history), std::move(chunks)};
}

void Archive::guarded(const std::function<void()>& write) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    write();
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

}  // namespace farsync
