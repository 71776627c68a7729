#include "sims/faults/faults.h"

#include <cmath>

namespace farsync::sims::faults {

RankProcess* Target::rank() const {
  if (post.supervisor == nullptr || post.supervisor->ranks().empty()) return nullptr;
  RankProcess* rank = post.supervisor->ranks()[stage.random.below(post.supervisor->ranks().size())];
  return rank->alive() ? rank : nullptr;
}

Seconds Target::outage() const {
  const Seconds timeout = world.host.run.sync.timeout;
  return stage.between(0s, gentle ? 1s : stage.chance(0.8) ? 2 * timeout : 10 * timeout);
}

namespace {

using Ending = Process::Ending;

// Does `harm` to the process, if there is one to do it to.
template <class Victim>
bool to(Victim* victim, const auto& harm) {
  if (victim == nullptr || !victim->alive()) return false;
  harm(*victim);
  return true;
}

bool end(Process* victim, Ending how) {
  return to(victim, [how](Process& process) { process.end(how); });
}

bool freeze(Process* victim, Seconds duration) {
  return to(victim, [duration](Process& process) { process.freeze(duration); });
}

bool order(const Target& t, Message message) {
  return to(&t.world.coordinator(), [&](Process&) { t.world.order(std::move(message)); });
}

bool crash_within_writes(const Target& t) {
  t.keeper.power_is_cut = t.stage.chance(0.5);
  t.world.host.disk.fuse = static_cast<std::int64_t>(t.stage.random.below(60));
  return t.world.coordinator().alive();
}

bool partition(const Target& t) {
  Time& until = t.post.site.route.down_until;
  until = std::max(until, t.world.now() + t.outage());
  t.stage.note(t.post.site.name, "is cut off until {:.3f}", until.time_since_epoch().count());
  return true;
}

bool start_twice(const Target& t) {
  if (t.post.node || t.rank() == nullptr) return false;
  if (t.stage.chance(0.7)) {
    // The first ranks do not hear that they have been replaced, and come back.
    t.post.supervisor->freeze_machine(t.outage());
    t.world.network.cut(t.post.site.route, 1);
  }
  t.keeper.start(t.post);
  return true;
}

bool change_settings(const Target& t) {
  const int every = t.world.host.run.sync.fragments + static_cast<int>(t.stage.random.below(5));
  return order(t, Change{{fmt::format("sync.every={}", every),
                          fmt::format("sync.overlap={}", t.stage.random.below(every)),
                          fmt::format("sync.codec={}",
                                      name_of(kCodecs[t.stage.random.below(std::size(kCodecs))])),
                          "outer.lr=0.5"}});
}

bool add_region(const Target& t) {
  if (t.world.sites.size() > 3) return false;
  t.keeper.keep(t.world.add_region(t.post.site.trainer), t.stage.chance(0.5));
  return true;
}

bool lose_directory(const Target& t) {
  if (t.world.auditor.rounds.empty() || !end(&t.world.coordinator(), Ending::vanished))
    return false;
  t.world.host.disk = {};
  t.world.host.recover = true;
  t.world.auditor.going_back(true);
  return true;
}

using T = const Target&;

constexpr Fault kFaults[] = {
    {"the coordinator is killed", Harm::none,
     [](T t) { return end(&t.world.coordinator(), Ending::killed); }},
    {"the coordinator's power is cut", Harm::none,
     [](T t) { return t.keeper.power_is_cut = end(&t.world.coordinator(), Ending::vanished); }},
    {"the coordinator crashes between two writes", Harm::none, crash_within_writes},
    {"the coordinator is frozen", Harm::none,
     [](T t) { return freeze(&t.world.coordinator(), t.outage()); }},
    {"connections are reset", Harm::none,
     [](T t) { return t.world.network.cut(t.post.site.route, 0.6); }},
    {"a region is cut off", Harm::none, partition},
    {"a rank is frozen", Harm::none, [](T t) { return freeze(t.rank(), t.outage()); }},
    {"a machine is frozen", Harm::none,
     [](T t) { return to(t.post.supervisor, [&](auto& it) { it.freeze_machine(t.outage()); }); }},
    {"the run is told to stop", Harm::none, [](T t) { return order(t, Stop{}); }},

    {"the disk fills up", Harm::work,
     [](T t) {
       t.world.host.disk.room = t.stage.random.below(8000);
       return t.world.coordinator().alive();
     }},
    {"a rank is killed", Harm::work, [](T t) { return end(t.rank(), Ending::killed); }},
    {"a node is killed", Harm::work, [](T t) { return end(t.post.supervisor, Ending::killed); }},
    {"a machine vanishes", Harm::work,
     [](T t) { return end(t.post.supervisor, Ending::vanished); }},
    {"a machine is wanted back", Harm::work,
     [](T t) { return to(t.post.supervisor, [](auto& it) { it.terminate(); }); }},
    {"a region is started twice", Harm::work, start_twice},
    {"a region is told to drain", Harm::work,
     [](T t) { return order(t, Drain{t.post.site.name}); }},
    {"the settings are changed", Harm::work, change_settings},
    {"a region is added", Harm::work, add_region},

    {"weights turn NaN", Harm::weights,
     [](T t) { return t.rank() != nullptr && t.post.supervisor->ranks()[0]->spoil_weights(NAN); }},
    {"weights blow up", Harm::weights,
     [](T t) {
       RankProcess* rank = t.rank();
       return rank != nullptr && rank->spoil_weights(t.stage.chance(0.5) ? 1e3F : 1e38F);
     }},
    {"a rank's anchor is corrupted", Harm::weights,
     [](T t) {
       RankProcess* rank = t.rank();
       return rank != nullptr && rank->corrupt_anchor();
     }},

    {"the run is stopped and rewound", Harm::rounds,
     [](T t) { return t.keeper.goes_back = order(t, Stop{}); }},
    {"the directory is lost", Harm::rounds, lose_directory}};

}  // namespace

std::span<const Fault> all_faults() { return kFaults; }

}  // namespace farsync::sims::faults
