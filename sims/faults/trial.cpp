#include "sims/faults/trial.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "sims/faults/faults.h"
#include "store/replay.h"

namespace farsync::sims::faults {
namespace {

// Longer than regions wait for each other at a start, and shorter than the usual `wait`: a run that
// only that deadline can free has hung.
constexpr Seconds kTimeToFinish{1500}, kShortWait{30};

constexpr std::string_view kRecoveries[] = {"a coordinator replays its log",
                                            "a crash loop is ended",
                                            "a disturbed run ends with the same anchor",
                                            "a dropped region is live again",
                                            "a late region catches up",
                                            "a live run takes in a new region",
                                            "a node is set aside",
                                            "a node is taken in again",
                                            "a rank downloads the anchor",
                                            "a rank with a wrong anchor fetches it again",
                                            "a region is drained",
                                            "a region is reset",
                                            "a region keeps the work that missed a round",
                                            "a region resumes from its saved state",
                                            "a replaced rank is fenced off",
                                            "a restarted region loads its optimizer",
                                            "a run goes back to an earlier anchor",
                                            "a run halts",
                                            "a run stops",
                                            "a silent region is dropped",
                                            "an update changes the settings",
                                            "ranks are replaced while they seem alive",
                                            "ranks join again without a restart",
                                            "the anchor is recovered from a region"};

// Nobody here breaks the protocol, so nobody may say that somebody has.
constexpr std::string_view kAccusations[] = {
    "broke the protocol", "out of turn",     "is not open",        "was not its to",
    "failed: it made",    "failed: it sent", "must make the same", "an old copy"};

struct Plan {
  struct Region {
    Trainer trainer;
    int nodes, ranks_per_node;
    bool by_hand;
    Seconds latency;
  };

  RunFile run;
  std::vector<Region> regions;
  Harm worst;
  int faults;
  World::Options options;
};

Plan plan_for(std::uint64_t seed) {
  Random random(scramble(seed));
  const auto from = [&](int low, int high) {
    return low + static_cast<int>(random.below(high - low + 1));
  };
  const auto one_in = [&](int count) { return random.below(count) == 0; };

  Plan plan{.worst = static_cast<Harm>(from(0, 3)), .faults = from(1, 7)};
  const bool gentle = plan.worst == Harm::none;
  const int regions = one_in(8) ? 1 : from(2, 3), every = from(2, 6), steps = from(8, 30);
  RunFile& run = plan.run;
  run.name = "trial";
  run.sync = {every,
              from(1, std::min(every, 3)),
              from(0, every - 1),
              0.5,
              one_in(3) ? kCodecs[from(1, std::ssize(kCodecs) - 1)] : Codec::fp32,
              one_in(3) ? std::optional(0.5) : std::nullopt,
              !gentle && one_in(3) ? Mode::elastic : Mode::lockstep,
              one_in(3) ? from(1, regions) : 1,
              gentle ? 10s : 5s};
  if (steps % 4 == 0) run.sync.codec_down = kCodecs[steps / 4 % std::size(kCodecs)];
  if (steps % 5 == 0) run.outer.merge = MergeRule::direction;
  if (!gentle && one_in(4)) run.coordinator.wait = kShortWait;
  run.checkpoint = {std::int64_t{from(4, 16)}, from(1, 3)};
  if (one_in(4)) run.checkpoint.keep_every = 10;
  run.failures = {.attempts = from(2, 3), .set_aside = 8s};

  // Full blocks of fp32 are sent as they are, and zstd would take half of a trial's time.
  const std::vector<TensorSpec> model = {{"w", {2 * kBlockValues - 3}},
                                         {"w", {kBlockValues}, Kind::averaged, "ema"},
                                         {"variance", {kBlockValues}, Kind::buffer},
                                         {"base", {2}, Kind::frozen}};
  const bool same_steps = !one_in(4);
  for (int i = 0; i < regions; ++i) {
    const Trainer trainer{.steps = same_steps ? steps : from(0, steps),
                          .step_time = 400ms * from(1, 4),
                          .first_weights = random.below(2),
                          .samples_per_step = from(1, 9),
                          .saves = gentle || !one_in(6),
                          .digests_late = one_in(4),
                          .model = model};
    plan.regions.push_back({trainer, from(1, 2), one_in(4) ? 2 : 1, one_in(3), 10ms * from(1, 6)});
  }
  plan.options = {random.bits(), one_in(4) ? 0.05 : 0, one_in(8)};
  return plan;
}

class Trial {
 public:
  explicit Trial(const Plan& plan)
      : plan_(plan), world_(plan.run, plan.options), keeper_(world_, plan.worst == Harm::none) {
    for (const Plan::Region& region : plan.regions) {
      Site& site = world_.add_region(region.trainer, region.nodes, region.ranks_per_node);
      site.route.latency = region.latency;
      keeper_.keep(site, region.by_hand);
    }
    if (plan.options.transcript) plan.options.transcript(to_toml(world_.host.run));
  }

  // The anchor that it ends with.
  Digest run() {
    for (int fault = 0; fault < plan_.faults && wait_for_a_moment(); ++fault) strike();
    const bool finished = world_.run_until([this] { return keeper_.finished(); }, kTimeToFinish);
    check_accusations();
    if (!finished)
      violated("the run does not finish: it is {}", world_.coordinator().status().reason);
    return check_ending();
  }

  Counts& reached() { return world_.stage.reached; }

 private:
  // Counting events finds the busy moments, and a short pause the recovery from the last fault.
  bool wait_for_a_moment() {
    Stage& stage = world_.stage;
    world_.pass(stage.between(0s, stage.chance(0.4) ? 1s : 10s));
    std::uint64_t events = stage.random.below(100);
    world_.run_until([&] { return events-- == 0; }, kTimeToFinish);
    return !keeper_.finished();
  }

  // Recovery trusts the regions' anchors, so one trial does not both spoil and need them.
  void strike() {
    Stage& stage = world_.stage;
    for (int attempt = 0; attempt < 20; ++attempt) {
      const Fault& fault = all_faults()[stage.random.below(all_faults().size())];
      if (fault.harm > plan_.worst ||
          (fault.harm == Harm::weights && plan_.worst == Harm::rounds)) {
        continue;
      }
      Keeper::Post& post = keeper_.posts[stage.random.below(keeper_.posts.size())];
      if (!fault.strike({world_, keeper_, post, plan_.worst == Harm::none})) continue;
      stage.note("FAULT", "{} ({})", fault.name, post.site.name);
      ++stage.reached[fault.name];
      return;
    }
  }

  void check_accusations() const {
    for (const std::string& text : world_.auditor.announcements) {
      for (const std::string_view accusation : kAccusations) {
        if (text.find(accusation) != text.npos) violated("the coordinator says: {}", text);
      }
    }
    for (const Site& site : world_.sites) {
      for (const auto& rank : site.ranks) {
        const bool excused =
            plan_.worst == Harm::weights && rank->failure().starts_with("after round");
        if (rank->broke_down() && !excused)
          violated("{} gave up: {}", rank->name(), rank->failure());
      }
    }
  }

  Digest check_ending() {
    const Status status = world_.coordinator().status();
    const bool gentle = plan_.worst == Harm::none;
    for (const RegionStatus& region : status.regions) {
      if (region.state == RegionState::finished ? region.digest != status.digest : gentle) {
        violated("region {} ends without the last anchor: {}", region.name, region.reason);
      }
    }
    world_.host.disk.fuse = -1;
    world_.host.disk.cut_power(world_.stage.random);
    const Replayed stored = recover(world_.host.disk).value();
    world_.auditor.started(&stored.history);
    // A disturbed run may make a step twice, so its digest is what shows that it has lost nothing.
    world_.auditor.check_samples(plan_.run.sync.fragments, gentle && plan_.faults == 0);
    if (plan_.run.coordinator.wait == kShortWait) check_that_ranks_leave();
    return *status.digest;
  }

  // Those that have never reached a coordinator wait for one for longer.
  void check_that_ranks_leave() {
    const RankProcess* left = nullptr;
    const auto all_gone = [&] {
      for (const Site& site : world_.sites) {
        for (const auto& rank : site.ranks) {
          if (rank->alive() && rank->machine().welcome().wait > 0s) left = rank.get();
          if (left == rank.get() && rank->alive()) return false;
        }
      }
      return true;
    };
    if (!world_.run_until(all_gone, 6 * kShortWait)) violated("{} waits for ever", left->name());
  }

  const Plan& plan_;
  World world_;
  Keeper keeper_;
};

}  // namespace

Verdict run_trial(std::uint64_t seed, const Transcript& transcript) try {
  Plan plan = plan_for(seed);
  plan.options.transcript = transcript;
  Trial trial(plan);
  const Digest digest = trial.run();
  if (plan.worst == Harm::none) {
    Plan calm = plan;
    calm.faults = 0;
    calm.options = {.framed = false};
    if (const Digest expected = Trial(calm).run(); digest != expected) {
      violated("the run ends with the anchor {}, and undisturbed with {}", to_hex(digest),
               to_hex(expected));
    }
    ++trial.reached()["a disturbed run ends with the same anchor"];
  }
  return {"", std::move(trial.reached())};
} catch (const std::exception& error) {
  return {error.what()};
}

Campaign run_trials(std::uint64_t first_seed, std::int64_t count, int threads,
                    const std::function<void(std::int64_t)>& progress) {
  Campaign campaign;
  for (const Fault& fault : all_faults()) campaign.faults[fault.name] = 0;
  for (const std::string_view path : kRecoveries) campaign.recoveries[path] = 0;

  std::atomic<std::int64_t> next = 0;
  std::int64_t done = 0;
  std::mutex mutex;
  const auto work = [&] {
    for (std::int64_t i = next++; i < count; i = next++) {
      const Verdict verdict = run_trial(first_seed + i);
      const std::lock_guard lock(mutex);
      if (progress) progress(++done);
      if (!verdict.violation.empty()) campaign.violations[first_seed + i] = verdict.violation;
      for (const auto& [what, times] : verdict.reached) {
        ++(campaign.recoveries.contains(what) ? campaign.recoveries : campaign.faults)[what];
      }
    }
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(work);
  work();
  others.clear();
  return campaign;
}

}  // namespace farsync::sims::faults
