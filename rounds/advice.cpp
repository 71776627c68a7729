#include "rounds/advice.h"

namespace farsync::coordinator {
namespace {

// Offers whose variance is below this share of their mean square are all but identical.
constexpr double kAlike = 1e-3;
constexpr int kRoundsAlike = 2;

constexpr int kManyMisses = 20;

}  // namespace

void Advice::check_weighting(const OpenRound& round, const std::deque<Region>& regions) {
  const Region* first = nullptr;
  for (const Region& region : regions) {
    const Offer* offer = round.accepted(region.index());
    if (offer == nullptr || offer->samples == 0) continue;
    if (first == nullptr) first = &region;
    if (round.accepted(first->index())->counts_steps != offer->counts_steps) {
      context_.warn_once(
          "some regions give their samples per step and some do not, so their offers are "
          "weighed wrongly: give them in every region");
    } else if (offer->counts_steps &&
               region.standing.tokens.size() != first->standing.tokens.size()) {
      context_.warn_once(
          "the regions have unequal numbers of ranks but give no sample counts, so their "
          "offers weigh the same: pass `samples_per_step` to attach(), or `samples` to advance()");
    }
  }
}

void Advice::check_misses(const RoundClosed& closed, const std::deque<Region>& regions) {
  misses_.resize(regions.size());
  for (const Region& region : regions) {
    if (!region.trains() || closed.call.round <= region.standing.start.excused) continue;
    int& misses = misses_[region.index()];
    misses = std::max(0, misses + (closed.outcomes[region.index()] == Outcome::missed ? 1 : -1));
    if (misses != kManyMisses) continue;
    context_.warn_once(fmt::format(
        "region {} misses most rounds, so most of its work is lost: its steps or its link are too "
        "slow for the time between two calls. Raise `sync.every`, or lower `sync.fragments`",
        region.name));
  }
}

void Advice::add_likeness(double variance, double mean_square) {
  variance_ += variance;
  mean_square_ += mean_square;
}

void Advice::check_likeness() {
  const double variance = std::exchange(variance_, 0), mean_square = std::exchange(mean_square_, 0);
  if (mean_square == 0) return;
  rounds_alike_ = variance < kAlike * mean_square ? rounds_alike_ + 1 : 0;
  if (rounds_alike_ == kRoundsAlike) {
    context_.warn_once(
        "THE REGIONS' DELTAS ARE ALL BUT IDENTICAL, so they seem to train on the same data, "
        "and all but one are wasted: seed each rank with seed(), or split the data with "
        "data_shard()");
  }
}

}  // namespace farsync::coordinator
