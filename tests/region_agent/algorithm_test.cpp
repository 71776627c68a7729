// Whole runs against the algorithm as the manual states it.
#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>

#include "core/layout.h"
#include "core/random.h"
#include "tests/region_agent/live_run.h"

namespace farsync::test {
namespace {

using Values = std::vector<float>;

constexpr std::int64_t kRows = 211, kColumns = 331, kValues = kRows * kColumns;

// Training pulls each weight towards a target that depends on the region and the step.
float trained(float weight, std::int64_t index, int region, std::int64_t step) {
  const auto target = static_cast<float>(Random(index * 1000 + region * 100 + step % 7).uniform());
  return weight + 0.1F * (target - weight);
}

float first_weight(std::int64_t index, int region) {
  return static_cast<float>((index + region) % 5);
}

struct Recipe {
  int every, fragments, overlap;
  double mix, lr, momentum;
  std::vector<int> steps;  // For each region. Region i has i + 1 samples in a step.
};

// One value's course. Values depend on each other only through the schedule.
double expected_value(const Recipe& recipe, std::int64_t index, int fragment) {
  const std::size_t regions = recipe.steps.size();
  double anchor = first_weight(index, 0), momentum = 0;
  std::vector<double> weights(regions, anchor);
  std::vector<int> at(regions), offered_at(regions);
  const auto train_to = [&](int step) {
    for (std::size_t i = 0; i < regions; ++i) {
      while (at[i] < std::min(step, recipe.steps[i])) {
        weights[i] = trained(static_cast<float>(weights[i]), index, static_cast<int>(i), ++at[i]);
      }
    }
  };
  for (int round = fragment + 1; offered_at != recipe.steps; round += recipe.fragments) {
    const int due = (round * recipe.every + recipe.fragments - 1) / recipe.fragments;
    train_to(due);
    double delta = 0, samples = 0;
    for (std::size_t i = 0; i < regions; ++i) {
      const double n = static_cast<double>(i + 1) * (at[i] - std::exchange(offered_at[i], at[i]));
      delta += n * (weights[i] - anchor);
      samples += n;
    }
    momentum = recipe.momentum * momentum + delta / samples;
    anchor += recipe.lr * (delta / samples + recipe.momentum * momentum);
    train_to(due + recipe.overlap);
    for (double& weight : weights) weight = anchor + recipe.mix * (weight - anchor);
  }
  return anchor;
}

std::string settings_of(const Recipe& r, const std::string& more = "sync.codec = 'fp32'") {
  return fmt::format(
      "sync.every = {}\nsync.fragments = {}\nsync.overlap = {}\nsync.mix = {}\n"
      "outer.lr = {}\nouter.momentum = {}\n{}\n",
      r.every, r.fragments, r.overlap, r.mix, r.lr, r.momentum, more);
}

enum class Holding { whole, rows, columns, transposed, grid, last_rank_only };

// A rank's slice of the one matrix, and where each of its values lies.
struct Slice {
  std::int64_t top = 0, left = 0, rows = kRows, columns = kColumns;
  bool transposed = false;

  Slice(Holding holding, int rank, int ranks) : transposed(holding == Holding::transposed) {
    const auto split = [](std::int64_t& begin, std::int64_t& size, int part, int parts) {
      begin = size * part / parts;
      size = size * (part + 1) / parts - begin;
    };
    if (holding == Holding::rows) split(top, rows, rank, ranks);
    if (holding == Holding::columns) split(left, columns, rank, ranks);
    if (holding == Holding::grid) split(left, columns, rank % 2, 2);  // Each half is replicated.
    if (holding == Holding::last_rank_only && rank + 1 < ranks) rows = 0;
  }

  void for_each(Values& memory, const std::function<void(float&, std::int64_t)>& use) const {
    for (std::int64_t r = 0; r < rows; ++r) {
      for (std::int64_t c = 0; c < columns; ++c) {
        use(memory[transposed ? c * rows + r : r * columns + c], (top + r) * kColumns + left + c);
      }
    }
  }
};

// Returns the weights that every rank ended with.
Values train(const Recipe& recipe, const std::string& settings, const std::vector<int>& ranks,
             const std::vector<Holding>& holdings) {
  Values result(kValues, NAN);
  std::mutex mutex;
  int disagreements = 0;
  LiveRun(settings, ranks).train([&](Agent& agent) {
    const int region = agent.place().region_index;
    const Slice slice(holdings[region], agent.place().rank, agent.place().rank_count);
    Values memory(slice.rows * slice.columns);
    slice.for_each(memory, [&](float& w, std::int64_t i) { w = first_weight(i, region); });
    agent.add({.name = "w",
               .data = memory.data(),
               .shape = {kRows, kColumns},
               .slice_offset = {slice.top, slice.left},
               .slice_shape = {slice.rows, slice.columns},
               .strides = slice.transposed ? Shape{1, slice.rows} : Shape{}});
    agent.join();
    for (std::int64_t step = 1; step <= recipe.steps[region]; ++step) {
      slice.for_each(memory, [&](float& w, std::int64_t i) { w = trained(w, i, region, step); });
      agent.advance(region + 1);
    }
    agent.finish();
    const std::lock_guard lock(mutex);
    slice.for_each(memory, [&](float& w, std::int64_t i) {
      if (!std::isnan(result[i]) && result[i] != w) ++disagreements;
      result[i] = w;
    });
  });
  CHECK(disagreements == 0);
  return result;
}

double largest_error(const Recipe& recipe, const Values& values) {
  const Layout layout({{"w", {kValues}}}, recipe.fragments);
  double largest = 0;
  for (int fragment = 0; fragment < recipe.fragments; ++fragment) {
    for (const Chunk& chunk : layout.fragment(fragment)) {
      const Piece& piece = chunk.pieces[0];
      for (std::int64_t i = piece.begin; i < piece.begin + piece.count; i += 13) {
        largest = std::max(largest, std::abs(values[i] - expected_value(recipe, i, fragment)));
      }
    }
  }
  return largest;
}

TEST_CASE("one region, fp32, an outer rate of 1 and no momentum or overlap is plain training") {
  const Recipe recipe{4, 2, 0, 0.5, 1, 0, {11}};
  const Values values = train(recipe, settings_of(recipe), {2}, {Holding::whole});
  for (std::int64_t i = 0; i < kValues; i += 97) {
    float plain = first_weight(i, 0);
    for (int step = 1; step <= 11; ++step) plain = trained(plain, i, 0, step);
    REQUIRE(values[i] == doctest::Approx(plain).epsilon(1e-5));
  }
}

TEST_CASE("fp32 runs follow the algorithm, also when regions stop at different steps") {
  const Recipe recipes[] = {{1, 1, 0, 0.0, 0.7, 0.9, {6, 6}},
                            {6, 3, 2, 0.5, 0.7, 0.7, {20, 20}},
                            {7, 3, 6, 0.25, 0.4, 0.5, {23, 9}},
                            {5, 5, 1, 0.5, 1.0, 0.0, {0, 12}}};
  for (const Recipe& recipe : recipes) {
    CAPTURE(settings_of(recipe));
    CHECK(largest_error(recipe, train(recipe, settings_of(recipe), {2, 3},
                                      {Holding::whole, Holding::whole})) < 1e-5);
  }
}

TEST_CASE("each codec stays as near to the algorithm as its precision allows") {
  const Recipe recipe{6, 3, 2, 0.5, 0.7, 0.7, {30, 30}};
  const std::pair<const char*, double> cases[] = {
      {"sync.codec = 'bf16'", 0.01},
      {"sync.codec = 'int8'", 0.02},
      {"sync.codec = 'int4'", 0.3},
      {"sync.codec = 'int4'\nsync.feedback = 0.5", 0.3},
      {"sync.codec = 'fp32'\nsync.codec_down = 'int8'", 0.02},
      {"sync.codec = 'int8'\nsync.codec_down = 'fp32'", 0.02},
      {"sync.codec = 'entropy'\nsync.bits = 4", 0.5},
      {"sync.codec = 'topk'\nsync.density = 1\nsync.codec_down = 'bf16'", 0.7}};
  Values previous;
  for (const auto& each : cases) {
    CAPTURE(each.first);
    const Values values =
        train(recipe, settings_of(recipe, each.first), {1, 2}, {Holding::whole, Holding::whole});
    CHECK(largest_error(recipe, values) < each.second);
    CHECK(largest_error(recipe, values) > each.second / 100);
    CHECK(values != std::exchange(previous, values));
  }
}

TEST_CASE("the bits do not depend on how many ranks a region has, or on what each holds") {
  using enum Holding;
  const Recipe recipe{4, 2, 1, 0.5, 0.7, 0.7, {9, 9}};
  const std::string settings = settings_of(
      recipe, "sync.codec = 'topk'\nsync.codec_down = 'entropy'\nouter.merge = 'direction'");
  const Values unsharded = train(recipe, settings, {1, 1}, {whole, whole});
  CHECK(train(recipe, settings, {2, 3}, {rows, rows}) == unsharded);
  CHECK(train(recipe, settings, {3, 2}, {columns, transposed}) == unsharded);
  CHECK(train(recipe, settings, {4, 3}, {grid, last_rank_only}) == unsharded);
}

}  // namespace
}  // namespace farsync::test
