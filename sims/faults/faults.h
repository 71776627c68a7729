// Everything that a trial may do to a run.
#pragma once

#include <span>

#include "sims/faults/keeper.h"

namespace farsync::sims::faults {

// The most that a fault may cost.
enum class Harm {
  none,     // In lockstep the run ends with the very same anchor.
  work,     // Regions may lose what they have not handed in.
  weights,  // A rank's tensors are wrong.
  rounds,   // The directory is lost, or taken back.
};

// With one of the run's machines, chosen at random.
struct Target {
  World& world;
  Keeper& keeper;
  Keeper::Post& post;
  bool gentle;
  Stage& stage = world.stage;

  RankProcess* rank() const;  // One of that machine's, if it has any.
  Seconds outage() const;     // If `gentle`, nobody is given up on meanwhile.
};

struct Fault {
  std::string_view name;
  Harm harm;
  bool (*strike)(const Target&);  // False if there was nothing to strike.
};

std::span<const Fault> all_faults();

}  // namespace farsync::sims::faults
