#include <fmt/ranges.h>

#include "tests/rounds/world.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

namespace c = coordinator;

constexpr SyncSettings kSync{.every = 6, .fragments = 2, .overlap = 2};

std::string joined(const std::vector<std::string>& lines) {
  return fmt::format("{}", fmt::join(lines, "; "));
}

void check_finished(const World& world) {
  const Status status = world.status();
  REQUIRE_MESSAGE(status.state == RunState::finished, status.reason);
  for (const RegionStatus& region : status.regions) CHECK(region.digest == status.digest);
}

void check_failed(const World& world, const std::string& reason) {
  CHECK(world.status().state == RunState::failed);
  CHECK_CONTAINS(world.status().reason, reason);
  for (const World::Rank& rank : world.ranks) CHECK(!rank.failure.empty());
}

// Changes the events of one type, or the messages of one type from region r1.
template <class Body>
void tamper_with(World& world, void (*change)(Body&)) {
  world.tamper = [change](c::Event& event) {
    if constexpr (std::is_constructible_v<Message, Body>) {
      auto* received = std::get_if<c::Received>(&event);
      if (received == nullptr || received->peer.region != "r1") return;
      if (auto* body = std::get_if<Body>(&received->message)) change(*body);
    } else if (auto* body = std::get_if<Body>(&event)) {
      change(*body);
    }
  };
}

TEST_CASE("a rank offers when a round is due, and adopts `overlap` steps later") {
  const struct {
    SyncSettings sync;
    std::int64_t steps;
    std::string transcript;
  } cases[] = {
      {{.every = 2, .fragments = 1, .overlap = 0},
       3,
       "step 2: offer 1; step 2: adopt 1; step 3: offer 2; step 3: adopt 2"},
      {{.every = 4, .fragments = 2, .overlap = 1},
       5,
       "step 2: offer 1; step 3: adopt 1; step 4: offer 2; step 5: adopt 2; "
       "step 5: offer 3; step 5: offer 4; step 5: adopt 3; step 5: adopt 4"},
      // Two rounds are open at once, and within a step the offer comes first.
      {{.every = 4, .fragments = 2, .overlap = 2},
       4,
       "step 2: offer 1; step 4: offer 2; step 4: adopt 1; step 4: offer 3; step 4: adopt 2; step "
       "4: adopt 3"},
      // With nothing left, one empty round ends the run.
      {{.every = 2, .fragments = 1, .overlap = 0},
       2,
       "step 2: offer 1; step 2: adopt 1; step 2: adopt 2"},
      {kSync, 0, "step 0: adopt 1"},
  };
  for (const auto& each : cases) {
    World world(each.sync, {{each.steps}});
    world.run();
    check_finished(world);
    CHECK(joined(world.ranks[0].transcript) == each.transcript);
  }
}

TEST_CASE(
    "whatever the order of events, a run ends with one anchor and every sample counted once") {
  Random random(1);
  const auto from = [&](int low, int high) {
    return low + static_cast<int>(random.below(high - low + 1));
  };
  for (int attempt = 0; attempt < 150; ++attempt) {
    CAPTURE(attempt);
    const int every = from(1, 8);
    const SyncSettings sync{every, from(1, every), from(0, every - 1)};
    const std::vector<TensorSpec> model = {
        {"w", {attempt % 3 == 0 ? from(0, 600) : from(1, 300'000)}}};
    std::vector<Trainer> trainers(from(1, 3));  // They stop at different steps.
    for (Trainer& each : trainers)
      each = {from(0, 25), from(1, 4), model, random.below(2), from(1, 9)};

    World world(sync, trainers, 1), reordered(sync, trainers, 2);
    world.run();
    reordered.run();
    check_finished(world);
    CHECK(world.status().digest == reordered.status().digest);
    for (std::size_t i = 0; i < world.ranks.size(); ++i) {
      CHECK(world.ranks[i].machine.finished());
      CHECK(world.ranks[i].transcript == reordered.ranks[i].transcript);
    }
    for (std::size_t region = 0; region < trainers.size(); ++region) {
      std::vector<std::int64_t> counted(sync.fragments);
      for (const RoundClosed& round : world.closed)
        counted[round.call.fragment] += round.samples[region];
      CHECK(counted == std::vector(sync.fragments,
                                   trainers[region].steps * trainers[region].samples_per_step));
    }
  }
}

TEST_CASE("only a region whose weights differ from the first region's downloads the anchor") {
  World world(kSync,
              {{.first_weights = 1}, {.ranks = 2, .first_weights = 1}, {.first_weights = 2}});
  world.run();
  check_finished(world);
  CHECK(world.ranks[0].chunks_downloaded + world.ranks[1].chunks_downloaded +
            world.ranks[2].chunks_downloaded ==
        0);
  CHECK(world.ranks[3].chunks_downloaded == world.ranks[3].layout->chunks().size());
}

TEST_CASE("a region with another model is refused by name, and can come again") {
  World world(kSync, {{10}, {10, 2, {{"w", {200'000}}, {"head.bias", {4}}}}});
  world.run();
  CHECK(world.ranks[2].failure ==
        "region r1 has 2 tensors and the run has 1: `head.bias` is extra");
  CHECK(world.status().reason == "waiting for region r1 to join");
  world.add("r1", {10});
  world.run();
  check_finished(world);
}

TEST_CASE("a peer that cannot have the place it asks for is refused, and the run goes on") {
  World world(kSync, {{20}, {20, 2}});
  world.run([&] { return world.status().round == Round{2}; });
  world.add("mars", {20});
  world.add("r0", {20});
  world.add("r1", {20});
  world.run([&] { return world.announcements.size() == 6; });
  world.run();
  check_finished(world);
  CHECK(world.ranks[3].failure == "the run has no region \"mars\", only regions r0, r1");
  CHECK_CONTAINS(world.ranks[4].failure, "region r0 has a rank 0 already");
  CHECK_CONTAINS(world.ranks[5].failure, "has WORLD_SIZE=1, and an earlier one had 2");
}

TEST_CASE("every wait ends with an error that names who was waited for") {
  const auto wait_out = [](World& world, const std::string& whom) {
    world.run();
    world.pass(Seconds{3599});
    CHECK(world.status().reason == "waiting for " + whom);
    world.pass(Seconds{1});
    check_failed(world, "waited 1 h for " + whom);
  };
  World absent(kSync, {{10}}, 0, 2), stuck(kSync, {{10}, {.steps = 4, .finishes = false}}),
      disk(kSync, {{10}});
  wait_out(absent, "regions r1, r2 to join");
  wait_out(stuck, "region r1 to offer round 2");
  disk.run([&] { return disk.status().state == RunState::running; });
  disk.disk_stalled = true;
  wait_out(disk, "the disk to store round 1");
}

TEST_CASE("when a rank is lost, everyone is told at once") {
  World world(kSync, {{50}, {50, 2}});
  world.run([&] { return world.status().round == Round{3}; });
  world.tell(c::Disconnected{world.ranks[2].peer, "the connection closed"});
  world.run();
  check_failed(world, "lost rank 1 of region r1: the connection closed");
}

TEST_CASE("what cannot be trusted ends the run, and says why") {
  World world(kSync, {{20}, {20, 2}});
  std::string expected;
  const auto when = [&]<class Body>(void (*change)(Body&), const char* reason) {
    tamper_with(world, change);
    expected = reason;
  };
  SUBCASE("NaN in an offer") {
    when(
        +[](c::Unpacked& e) { e.largest = e.offer.region == 1 ? INFINITY : 0; },
        "region r1 has diverged: its offer for round 1 has NaN, infinity or a huge value in `w`");
  }
  SUBCASE("an offer that could overflow") {
    when(
        +[](c::Unpacked& e) { e.largest = 1e30F; }, "has diverged");
  }
  SUBCASE("NaN in the first anchor") {
    when(
        +[](c::Loaded& e) { e.finite = false; }, "region r0 starts with NaN or infinity in `w`");
  }
  SUBCASE("an anchor that differs") {
    when(
        +[](c::Merged& e) { e.digest += 1; },
        "after round 1 its share of the anchor has the digest");
  }
  SUBCASE("ranks that disagree") {
    static int calls = 0;
    when(
        +[](Offer& m) { m.samples += ++calls; }, "give the whole region's batch size");
  }
  SUBCASE("a round that is not open") {
    when(
        +[](Offer& m) { m.round = Round{9}; }, "round 9, which is not open");
  }
  SUBCASE("another rank's chunk") {
    when(
        +[](OfferChunk& m) { m.chunk += 1; }, "was not its to offer");
  }
  world.run();
  check_failed(world, expected);
}

TEST_CASE("regions whose deltas are all but identical get a loud warning") {
  World alike(kSync, {{30}, {30}}), unlike(kSync, {{30}, {30}});
  tamper_with(
      alike, +[](c::Merged& e) { e.variance = 1e-5, e.mean_square = 1; });
  tamper_with(
      unlike, +[](c::Merged& e) { e.variance = 0.05, e.mean_square = 1; });
  alike.run();
  unlike.run();
  REQUIRE(alike.status().warnings.size() == 1);
  CHECK_CONTAINS(alike.status().warnings[0], "seed()");
  CHECK_CONTAINS(alike.status().warnings[0], "data_shard()");
  CHECK(unlike.status().warnings.empty());
}

TEST_CASE("offers that would be weighed wrongly get a warning") {
  const auto warnings = [](int ranks, bool first_counts_steps, bool second_counts_steps) {
    World world(kSync, {{.steps = 9, .counts_steps = first_counts_steps},
                        {.steps = 9, .ranks = ranks, .counts_steps = second_counts_steps}});
    world.run();
    return joined(world.status().warnings);
  };
  CHECK(warnings(1, true, true).empty());
  CHECK(warnings(3, false, false).empty());
  CHECK_CONTAINS(warnings(3, true, true), "unequal numbers of ranks");
  CHECK_CONTAINS(warnings(1, true, false), "some do not");
}

}  // namespace
}  // namespace farsync::test
