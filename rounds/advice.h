// Warnings about runs that work, but not as their users think.
#pragma once

#include <deque>
#include <vector>

#include "rounds/open_round.h"

namespace farsync::coordinator {

class Advice {
 public:
  explicit Advice(Context& context) : context_(context) {}

  void check_weighting(const OpenRound& round, const std::deque<Region>& regions);
  void check_misses(const RoundClosed& closed, const std::deque<Region>& regions);

  // The first for each chunk of a round, and then the second.
  void add_likeness(double variance, double mean_square);
  void check_likeness();

 private:
  Context& context_;
  double variance_ = 0, mean_square_ = 0;
  int rounds_alike_ = 0;
  std::vector<int> misses_;  // For each region: lately, how many more than offers that counted.
};

}  // namespace farsync::coordinator
