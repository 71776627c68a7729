// A region as the coordinator knows it: its standing, which is logged, and the ranks behind it.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rounds/coordinator_events.h"

namespace farsync::coordinator {

// Which of so many ranks have done something.
class Tally {
 public:
  Tally() = default;
  explicit Tally(int ranks) : marked_(ranks) {}

  // False if that rank was marked already.
  bool mark(int rank);
  bool complete() const { return count_ > 0 && count_ == marked_.size(); }

  // "rank 3", or "ranks 1, 2, 5 and 20 more".
  std::string missing() const;

 private:
  std::vector<bool> marked_;
  std::size_t count_ = 0;
};

// The ranks of one incarnation of a region.
struct Crew {
  enum class Stage {
    meeting,   // Not all have come.
    joining,   // They have the roster.
    admitted,  // They download the anchor, and are sent every update from here on.
    starting,  // Their Start is on its way to the disk.
    started,
  };

  struct Seat {
    Token token{};
    std::optional<PeerId> peer;
  };

  struct Absence {
    Time deadline;
    std::string reason;
    Time since = Time::max();  // If it is known.
  };

  Crew(int ranks, std::int64_t placed_as, Ticket own)
      : incarnation(placed_as), ticket(own), seats(ranks) {}

  int ranks() const { return static_cast<int>(seats.size()); }

  std::int64_t incarnation;
  Ticket ticket;
  Stage stage = Stage::meeting;
  std::vector<Seat> seats;
  std::map<int, Absence> away;  // By rank.
  bool restored = false;        // Known from the log alone: none has come back yet.
  Time last_progress;

  std::vector<std::string> addresses;
  Tally met{ranks()}, joined{ranks()}, ready{ranks()}, warm{ranks()}, parted{ranks()};
  std::optional<Model> model;
  std::vector<Digest> digests = std::vector<Digest>(seats.size());  // What each rank joined with.
  HeldAnchor holding;
  bool resumes = false;

  Activity activity = Activity::training;
  Round reached;
  bool asked_to_drain = false;
  int resets_in_a_row = 0;
  Digest final_digest = 0;
};

// Why some ranks lost their place, for their nodes.
struct Trouble {
  std::int64_t incarnation = 0;
  std::string reason;
  std::optional<int> rank;
};

struct Region {
  // When each part of a recovery ended.
  struct Recovery {
    Time lost;
    std::optional<Time> dropped, placed, met, joined, ready;
  };

  std::string name;
  Standing standing;
  std::optional<Crew> crew;
  std::optional<Crew> newcomers;  // They take the crew's place once all have come.

  Report report;
  Time expected_until = Time::max();  // For how long rounds wait for it, if it is `stopped`.
  Round last_missed, last_reset;
  std::optional<Recovery> recovery;

  // Between the ranks and their nodes.
  std::int64_t oldest_incarnation = 0;
  std::optional<Trouble> trouble;
  bool has_contributed = false;

  int index() const { return standing.region; }
  bool is(RegionState state) const { return standing.state == state; }
  bool has_started() const { return crew && crew->stage >= Crew::Stage::starting; }
  bool has_left() const {
    return is(RegionState::finished) || is(RegionState::stopped) || is(RegionState::drained);
  }
  bool trains() const { return is(RegionState::live) && crew->activity == Activity::training; }
};

// A rank that has claimed a place.
struct Member {
  Region& region;
  Crew& crew;
  int rank;

  std::string name() const;
};

// "region eu", or "regions eu, us".
std::string name_regions(std::span<const std::string> names);

}  // namespace farsync::coordinator
