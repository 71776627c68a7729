#include "store/rewind.h"

#include <climits>

#include "store/archive.h"
#include "store/inspect.h"
#include "store/replay.h"

namespace farsync {

Step rewind(Disk& disk, Step step) {
  std::optional<Replayed> replayed = recover(disk);
  if (!replayed) refuse("the run has no anchor to go back to");
  const coordinator::History newest = std::exchange(replayed, std::nullopt)->history;
  replayed = replay(disk, step);

  // Settings stay as they are now: the reason to go back is often that they have been corrected.
  const Tuning& tuning = newest.course.schedule.latest.tuning;
  const auto history = std::make_shared<coordinator::History>(std::move(replayed->history));
  history->round = coordinator::round_after_break(newest.round, tuning.sync);
  history->course.schedule = Schedule::starting({history->round, history->step, tuning});
  history->course.filed = newest.course.filed;
  history->kept.clear();
  history->standings = newest.standings;
  for (Standing& standing : history->standings) {
    standing = {.region = standing.region,
                .tokens = standing.tokens,
                .incarnation = standing.incarnation,
                .start = standing.start};
  }

  Status status = read_status(disk);
  status.state = RunState::stopped;
  status.reason = fmt::format("it was taken back from step {}", newest.step);
  status.round = history->round;
  status.step = history->step;
  status.digest = history->digests.whole();
  for (RegionStatus& region : status.regions) {
    region = {.name = region.name, .ranks = region.ranks, .traffic = region.traffic};
  }

  Archive archive(disk);
  archive.begin_snapshot(history, replayed->state->chunks(), false).write(disk, INT_MAX);
  archive.append(status);
  archive.sync();
  return history->step;
}

}  // namespace farsync
