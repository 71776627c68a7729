// Writes a run to its directory: the log as rounds happen, and now and then a snapshot, after which
// older logs and snapshots can go.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "rounds/history.h"
#include "store/record_file.h"

namespace farsync {

// A snapshot that is yet to be written. That takes long, so it may be done on another thread.
struct PendingSnapshot {
  std::string name;
  Checkpoint checkpoint;
  std::shared_ptr<const coordinator::History> history;
  std::vector<StateChunk> chunks;

  // Lets go of each chunk once it is written. Then it leaves the newest `keep` snapshots, with the
  // logs that lead from them to the present, and the milestones.
  void write(Disk& disk, int keep) &&;
};

// Used on one thread at a time.
class Archive {
 public:
  // Begins a new log. If the directory holds a run, `recover` must have been there first.
  explicit Archive(Disk& disk);

  // After one failure these always fail: what followed a hole in the log could not be trusted.
  void append(const Record& record);
  void sync();
  PendingSnapshot begin_snapshot(std::shared_ptr<const coordinator::History> history,
                                 std::vector<StateChunk> chunks, bool milestone);

 private:
  void guarded(const std::function<void()>& write);

  Disk& disk_;
  std::int64_t number_;
  std::unique_ptr<File> log_;
  std::optional<WholeFileWriter> model_;        // Until the first snapshot.
  std::map<Round, std::int64_t> first_log_of_;  // Each round that is not in a snapshot yet.
  std::optional<Status> status_;                // Each log opens with the latest.
  std::exception_ptr failure_;
};

}  // namespace farsync
