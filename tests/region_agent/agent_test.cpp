// The public API's cases, in whole runs.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>
#include <set>

#include "core/random.h"
#include "tests/region_agent/live_run.h"
#include "wan/reader.h"

namespace farsync::test {
namespace {

using Values = std::vector<float>;

const std::string kEveryStep = "sync.every = 1\nouter.lr = 0.5\nouter.momentum = 0\nsync.mix = 0\n";

// The bytes of a small tensor in an export.
template <class T>
std::vector<T> exported(const Snapshot& snapshot, const std::string& label) {
  for (const Chunk& chunk : snapshot.layout->chunks()) {
    for (const Piece& piece : chunk.pieces) {
      if (snapshot.layout->tensors()[piece.tensor].label() != label) continue;
      std::vector<T> values(piece.count);
      std::memcpy(values.data(), &snapshot.chunks[chunk.index].bytes()[piece.offset * sizeof(T)],
                  piece.count * sizeof(T));
      return values;
    }
  }
  return {};
}

TEST_CASE("each kind of tensor follows its own rule, whatever its size") {
  LiveRun run(kEveryStep, {3, 1});
  run.train([&](Agent& agent) {
    const auto region = static_cast<float>(agent.place().region_index);
    float scalar = 0, ema = 0;
    Values odd(257), variance = {1000, 1e-3F}, mask = {-INFINITY, region};
    std::vector<std::int64_t> base = {7, 8};
    agent.add({"scalar", &scalar});
    agent.add({"empty", nullptr, {0, 4}});
    agent.add({.name = "odd", .data = odd.data(), .shape = {257}, .aliases = {"tied"}});
    agent.add(
        {.name = "scalar", .data = &ema, .shape = {1}, .kind = FARSYNC_AVERAGED, .part = "ema"});
    agent.add({"variance", variance.data(), {2}, FARSYNC_F32, FARSYNC_BUFFER});
    agent.add({"mask", mask.data(), {2}, FARSYNC_F32, FARSYNC_LOCAL});
    agent.add({"base", base.data(), {2}, FARSYNC_I64, FARSYNC_FROZEN});
    agent.join();
    scalar = ema = odd[256] = 7 + 14 * region;
    variance = {500, 0.5e-3F};
    agent.advance(1);
    CHECK(scalar == doctest::Approx(7).epsilon(0.02));  // Half of the mean: the outer rate.
    CHECK(odd[256] == scalar);
    CHECK(odd[0] == 0);
    CHECK(ema == doctest::Approx(14).epsilon(0.02));  // The mean itself.
    CHECK(variance == Values{500, 0.5e-3F});          // In int4 the small one would be lost.
    CHECK(mask == Values{-INFINITY, region});

    const Snapshot live = fetch_snapshot(run.address());
    CHECK(exported<float>(live, "scalar") == Values{scalar});
    CHECK(exported<std::int64_t>(live, "base") == base);
    agent.finish();
  });
  CHECK(exported<float>(fetch_snapshot(run.directory()), "mask") == Values{-INFINITY, 0});
  CHECK(exported<float>(fetch_snapshot(run.directory(), Step{0}), "scalar") == Values{0});
}

TEST_CASE("the first anchor is rank 0's weights in the first region") {
  LiveRun("", {3, 2}).train([](Agent& agent) {
    Values w(100'000, static_cast<float>(1 + agent.place().rank + 10 * agent.place().region_index));
    agent.add({"w", w.data(), {100'000}});
    agent.join();
    CHECK(w == Values(100'000, 1));
    agent.finish();
  });
}

TEST_CASE("rounding bf16 weights is not mistaken for training") {
  LiveRun run("sync.every = 2\n", {1, 2});
  run.train([](Agent& agent) {
    float exact = 1.001F;
    std::uint16_t rounded = 0;
    agent.add(agent.place().region_index == 0 ? Tensor{"w", &exact}
                                              : Tensor{"w", &rounded, {}, FARSYNC_BF16});
    agent.join();
    while (agent.step() < 8) agent.advance();
    agent.finish();
    CHECK(exact == 1.001F);
    CHECK(rounded == (agent.place().region_index == 0 ? 0 : 0x3f80));
  });
}

TEST_CASE("frozen tensors cross the link once, and a matching region downloads nothing") {
  const Status status = LiveRun(kEveryStep, {2, 1}).train([](Agent& agent) {
    Values base(250'000, 3), w(250'000, 1);
    agent.add({"base", base.data(), {250'000}, FARSYNC_F32, FARSYNC_FROZEN});
    agent.add({"w", w.data(), {250'000}});
    agent.join();
    while (agent.step() < 5) agent.advance();
    agent.finish();
  });
  CHECK(status.parameters == 250'000);
  CHECK(status.regions[0].traffic.up == doctest::Approx(2e6).epsilon(0.02));
  CHECK(status.regions[1].traffic.up + status.regions[1].traffic.down < 40'000);
}

TEST_CASE("a reader gets the whole of a frozen base that is sent in batches") {
  LiveRun run(kEveryStep, {1});
  run.train([&](Agent& agent) {
    Values base(5'000'000, 3), w(1, 1);
    agent.add({"base", base.data(), {5'000'000}, FARSYNC_F32, FARSYNC_FROZEN});
    agent.add({"w", w.data(), {1}});
    agent.join();
    const Snapshot read = fetch_snapshot(run.address());
    std::size_t bytes = 0;
    for (const Chunk& chunk : read.layout->unsynchronised())
      bytes += read.chunks[chunk.index].size();
    CHECK(bytes == 20'000'000);
    agent.finish();
  });
}

TEST_CASE("a region or a rank that does not fit is refused, and every rank of it hears why") {
  struct Setup {
    float trained = 0;
    Values memory = Values(12);
    Tensor tensor{"w", memory.data(), {3, 4}};
  };
  const struct {
    std::function<void(Setup&, int rank)> change;  // In the second region.
    std::string expected;
  } cases[] = {
      {[](Setup& s, int) {
         s.tensor.shape = {4, 3};
       },
       "`w` has the shape [4, 3] in region r1 and [3, 4] in the run"},
      {[](Setup& s, int) { s.memory[5] = 1; },
       "the frozen tensor `w` has other values in region r1 than in the run"},
      {[](Setup& s, int rank) { s.memory[5] = static_cast<float>(rank); },
       "other values in rank 1 than in rank 0"},
      {[](Setup& s, int rank) { s.tensor.name = rank == 1 ? "v" : "w"; },
       "rank 0 has 2: `w` is missing"},
      {[](Setup& s, int rank) {
         s.tensor.slice_shape = {2, 4}, s.tensor.slice_offset = {rank, 0};
       },
       "the slices of `w` overlap: rank 0 holds [2, 4] at [0, 0], and rank 1 holds [2, 4] at [1, "
       "0]"},
      {[](Setup& s, int rank) {
         s.tensor.slice_shape = {1, 4}, s.tensor.slice_offset = {rank, 0};
       },
       "the region's slices of `w` hold 8 of its 12 values"},
  };
  for (const auto& each : cases) {
    LiveRun run("", {1, 2});
    std::atomic<int> refused = 0;
    const std::vector<std::string> errors = run.attempt([&](Agent& agent) {
      Setup setup;
      setup.tensor.kind = FARSYNC_FROZEN;
      if (agent.place().region_index == 1) each.change(setup, agent.place().rank);
      agent.add(setup.tensor);
      agent.add({"trained", &setup.trained});
      const std::string error = error_of([&] { agent.join(); });
      if (++refused == 2) run.halt();  // The first region would wait for a better second.
      throw std::runtime_error(error);
    });
    CHECK_CONTAINS(errors[1], each.expected);
    CHECK_CONTAINS(errors[2], each.expected);
  }
}

TEST_CASE("a trainer that goes wrong costs the run its region, and the status has the cause") {
  const struct {
    std::function<void(Agent&, float&)> fault;
    std::string expected;
  } cases[] = {
      {[](Agent&, float& w) { w = NAN; }, "region r1 has diverged 5 times in a row"},
      {[](Agent& agent, float&) { agent.fail("out of data"); },
       "rank 0 of region r1 failed: out of data"},
      {[](Agent&, float&) { throw std::runtime_error(""); },
       "it closed its agent without finishing"},
  };
  for (const auto& each : cases) {
    LiveRun run(kEveryStep, {2, 1});
    const std::vector<std::string> errors = run.attempt([&](Agent& agent) {
      float w = 0;
      agent.add({"w", &w});
      agent.join();
      while (agent.step() < 20) {
        w += 1;
        if (agent.step() >= 3 && agent.place().region_index == 1) each.fault(agent, w);
        agent.advance();
      }
      agent.finish();
    });
    CHECK(errors[0] == "(no error)");
    CHECK(errors[1] == "(no error)");
    const Status status = run.await_end();
    CHECK(status.state == RunState::finished);
    CHECK_CONTAINS(status.regions[1].reason, each.expected);
    CHECK(exported<float>(fetch_snapshot(run.directory()), "w")[0] ==
          doctest::Approx(10).epsilon(0.02));
  }
}

TEST_CASE("regions that train on the same data are warned, and others are not") {
  for (const bool same : {true, false}) {
    const Status status = LiveRun(kEveryStep, {1, 1}).train([&](Agent& agent) {
      Values w(5000);
      Random data(same ? 1 : agent.seed(1));
      agent.add({"w", w.data(), {5000}});
      for (agent.join(); agent.step() < 4; agent.advance()) {
        for (float& value : w) value += static_cast<float>(data.uniform());
      }
      agent.finish();
    });
    CHECK(status.warnings.size() == (same ? 1 : 0));
  }
}

TEST_CASE("every rank has a seed of its own, and every sample one rank") {
  std::mutex mutex;
  std::set<std::uint64_t> seeds;
  std::vector<int> takers(60);
  for (const char* settings : {"seed = 1\n", "seed = 2\n"}) {
    LiveRun(settings, {2, 3}).attempt([&](Agent& agent) {
      const std::lock_guard lock(mutex);
      seeds.insert({agent.seed(0), agent.seed(1)});
      const auto [index, count] = agent.data_shard();
      for (std::int64_t sample = index; sample < 60; sample += count) ++takers[sample];
    });
  }
  CHECK(seeds.size() == 20);
  CHECK(takers == std::vector(60, 2));
}

TEST_CASE("the anchor can be looked at, and training goes on from where it was") {
  LiveRun("sync.every = 100\n", {2}).train([](Agent& agent) {
    Values w(50'000, 1);
    agent.add({"w", w.data(), {50'000}});
    agent.join();
    w.assign(w.size(), 2);
    agent.advance();
    agent.with_anchor([&] {
      CHECK(w == Values(50'000, 1));
      CHECK_ERROR(agent.advance(), "cannot advance while the anchor is in the tensors");
    });
    CHECK(w == Values(50'000, 2));
    agent.finish();
  });
}

TEST_CASE("a tensor that moves is followed, and its old memory is left alone") {
  LiveRun("sync.every = 2\nsync.fragments = 1\nsync.overlap = 0\nsync.mix = 0\n", {1})
      .train([](Agent& agent) {
        float before = 0, after = 7;
        agent.add({"w", &before});
        agent.join();
        CHECK(!agent.is_due());
        agent.advance();
        CHECK(agent.is_due());
        CHECK_ERROR(agent.move({"v", &after}), "`v`");
        agent.move({"w", &after});
        agent.finish();
        CHECK(before == 0);
        CHECK(after == doctest::Approx(7 * 0.7 * 1.7).epsilon(0.02));
      });
}

TEST_CASE("the collectives work before joining, in the background, and after finishing") {
  LiveRun("", {3}).train([](Agent& agent) {
    const auto rank = static_cast<float>(agent.place().rank);
    Values sum = {rank}, mine = {rank}, all(3), share(1);
    Work work;
    agent.all_reduce(buffer(sum), FARSYNC_SUM, &work);
    agent.all_gather(buffer(mine), buffer(all));
    work.wait();
    CHECK(sum == Values{3});
    CHECK(all == Values{0, 1, 2});
    agent.add({"w", sum.data()});
    agent.join();
    agent.finish();

    agent.reduce_scatter(buffer(all), buffer(share), FARSYNC_SUM);
    CHECK(share == Values{3 * rank});
    std::vector<farsync_buffer> sends(3, buffer(share)), receives;
    receives.reserve(3);
    for (float& each : all) receives.push_back(buffer(std::span(&each, 1)));
    agent.all_to_all(sends, receives);
    CHECK(all == Values{0, 3, 6});
    agent.broadcast(buffer(mine), 2);
    CHECK(mine == Values{2});
  });
}

TEST_CASE("a wait can be interrupted") {
  static std::atomic<bool> joining = false;
  LiveRun run("", {1, 1});
  run.interrupted = [](void*) { return joining ? 1 : 0; };
  const std::vector<std::string> errors = run.attempt([](Agent& agent) {
    if (agent.place().region_index == 1) return;
    float w = 0;
    agent.add({"w", &w});
    joining = true;
    CHECK(farsync_join(agent.get(), 0) == FARSYNC_INTERRUPTED);
  });
  CHECK(errors[0] == "(no error)");
}

TEST_CASE("a forked child can neither use its parent's agent nor disturb it") {
  LiveRun(kEveryStep, {1}).train([](Agent& agent) {
    float w = 0;
    agent.add({"w", &w});
    agent.join();
    const pid_t child = ::fork();
    if (child == 0) {
      const farsync_status status = farsync_advance(agent.get(), 1);
      farsync_close(agent.get());
      ::_exit(status);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    CHECK(WEXITSTATUS(status) == FARSYNC_BAD_INPUT);
    agent.advance();
    agent.finish();
    CHECK(agent.stats().round == 2);
  });
}

TEST_CASE("with no coordinator a trainer runs alone, and its mistakes are still named") {
  Agent agent;
  Values w(8, 1);
  CHECK(agent.place().region_count == 1);
  CHECK_ERROR(agent.advance(), "cannot advance before joining");
  agent.add({"base", w.data(), {2}, FARSYNC_F32, FARSYNC_FROZEN});
  CHECK_ERROR(agent.join(), "no tensors to synchronise");
  CHECK_ERROR(agent.add({"w", nullptr, {2}}), "`w` has no data");
  CHECK_ERROR(agent.add({"w", w.data(), {2}, FARSYNC_F64}),
              "`w` is fp64, and only fp32, bf16 and fp16");
  CHECK_ERROR(agent.add({.name = "w", .data = w.data(), .shape = {4}, .slice_offset = {1}}),
              "is not inside");
  CHECK_ERROR(agent.add({.name = "w", .data = w.data(), .shape = {4}, .strides = {0}}),
              "a stride of 0");
  CHECK_ERROR(agent.report("", 1), "a metric's name");
  const farsync_tensor unsized{};
  CHECK(farsync_add_tensor(agent.get(), &unsized) == FARSYNC_BAD_INPUT);
  CHECK(farsync_add_tensor(nullptr, nullptr) == FARSYNC_BAD_INPUT);

  agent.add({"w", w.data(), {8}});
  agent.join();
  agent.all_reduce(buffer(w), FARSYNC_MEAN);
  agent.advance();
  CHECK_ERROR(agent.advance(-2), "a step has -2 samples");
  agent.finish();
  CHECK(agent.step() == 1);
  CHECK(w == Values(8, 1));

  Agent overlapping;
  overlapping.add({"a", w.data(), {8}});
  overlapping.add({"b", &w[4], {4}});
  CHECK_ERROR(overlapping.join(), "`a` and `b` share memory");
}

// It needs 12 GB of memory and 3 GB of disk: region_agent_test --no-skip -tc='*2 GiB*'
TEST_CASE("a model of over 2 GiB trains" * doctest::skip()) {
  constexpr std::int64_t kValues = 600'000'000;
  LiveRun("sync.every = 3\nouter.lr = 1\nouter.momentum = 0\n", {1}).train([&](Agent& agent) {
    Values w(kValues);
    agent.add({"w", w.data(), {kValues}});
    agent.join();
    w.back() = 7;
    agent.advance();
    agent.finish();
    CHECK(w.back() == doctest::Approx(7).epsilon(0.01));
  });
}

}  // namespace
}  // namespace farsync::test
