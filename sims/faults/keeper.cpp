#include "sims/faults/keeper.h"

#include "store/inspect.h"
#include "store/rewind.h"

namespace farsync::sims::faults {
namespace {

constexpr Seconds kLastExits{15};

}  // namespace

Keeper::Keeper(World& world, bool careful) : world_(world), careful_(careful) {
  world.stage.clock.after(0s, [this] {
    world_.start_coordinator();
    look();
  });
}

void Keeper::keep(Site& site, bool by_hand) {
  for (int node = 0; node < (by_hand ? 1 : world_.host.run.regions[site.index].nodes); ++node) {
    posts.push_back({site, by_hand ? std::nullopt : std::optional(node)});
  }
}

void Keeper::start(Post& post) {
  const RegionSettings& region = world_.host.run.regions[post.site.index];
  const int ranks = region.ranks() + (!careful_ && world_.stage.chance(0.1) ? 1 : 0);
  post.supervisor = post.node ? &world_.start_node(post.site, *post.node)
                              : &world_.start_by_hand(post.site, ranks);
  post.due.reset();
}

Time Keeper::in_a_while() { return world_.now() + world_.stage.delay(careful_ ? 2s : 40s); }

void Keeper::look() {
  if (!world_.coordinator().alive()) look_at_coordinator();
  if (finished_) return;
  for (Post& post : posts) {
    if (post.supervisor != nullptr && post.supervisor->alive()) continue;
    if (careful_ && world_.coordinator().has_exited()) continue;
    if (!post.due) post.due = in_a_while();
    if (world_.now() >= *post.due) start(post);
  }
  world_.stage.clock.after(500ms, [this] { look(); });
}

void Keeper::look_at_coordinator() {
  const bool exited = world_.coordinator().has_exited();
  if (!coordinator_due_) {
    const Status status = world_.coordinator().status();
    finished_ = exited && status.state == RunState::finished;
    if (exited && status.state == RunState::stopped) ++world_.stage.reached["a run stops"];
    if (exited && status.state == RunState::failed) ++world_.stage.reached["a run halts"];
    if (exited && status.state == RunState::failed)
      world_.auditor.announcements.push_back(status.reason);
    if (status.reason.starts_with("cannot recover")) world_.host.recover = false;
    coordinator_due_ = careful_ && exited ? world_.now() + kLastExits : in_a_while();
  }
  if (finished_ || world_.now() < *coordinator_due_) return;
  coordinator_due_.reset();
  if (careful_ && exited) {
    for (const Post& post : posts) {
      if (post.supervisor != nullptr) post.supervisor->end(Process::Ending::killed);
    }
  }
  prepare_directory();
  world_.start_coordinator();
}

void Keeper::prepare_directory() {
  Stage& stage = world_.stage;
  SimulatedDisk& disk = world_.host.disk;
  disk.room = SIZE_MAX;
  disk.fuse = -1;
  if (std::exchange(power_is_cut, false) && disk.cut_power(stage.random)) {
    ++stage.reached["unsynced writes are lost or torn"];
  }
  if (world_.coordinator().has_exited() && std::exchange(goes_back, false)) {
    try {
      const Step step = rewind(
          disk,
          Step{static_cast<std::int64_t>(stage.random.below(read_status(disk).step.number + 1))});
      stage.note("operator", "rewinds to step {}", step);
      ++stage.reached["a run goes back to an earlier anchor"];
      world_.auditor.going_back(false);
    } catch (const Error& error) {
      if (error.cause() != Error::Cause::bad_input) violated("cannot rewind: {}", error.what());
    }
  }
  if (stage.chance(0.05)) disk.fuse = static_cast<std::int64_t>(stage.random.below(4));
}

}  // namespace farsync::sims::faults
