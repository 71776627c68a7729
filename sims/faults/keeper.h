// Whoever looks after a run. Until that has finished, it starts again whatever has ended, after a
// while and in no particular order.
#pragma once

#include "sims/faults/world.h"

namespace farsync::sims::faults {

class Keeper {
 public:
  // One machine of a region, or all its ranks if they are started by hand.
  struct Post {
    Site& site;
    std::optional<int> node;
    Supervisor* supervisor = nullptr;
    std::optional<Time> due;
  };

  // A careful one is quick, starts the same ranks again, and resumes a run only once all of it has
  // ended.
  Keeper(World& world, bool careful);

  void keep(Site& site, bool by_hand);
  void start(Post& post);
  bool finished() const { return finished_; }

  std::deque<Post> posts;
  bool power_is_cut = false;  // The disk has had that, if the coordinator ends.
  bool goes_back = false;     // The run is rewound when it next stops.

 private:
  void look();
  void look_at_coordinator();
  void prepare_directory();
  Time in_a_while();

  World& world_;
  const bool careful_;
  std::optional<Time> coordinator_due_;
  bool finished_ = false;
};

}  // namespace farsync::sims::faults
