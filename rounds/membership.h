// Who is in a run: which peer is which rank or node of which region.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "rounds/coordinator_events.h"

namespace farsync::coordinator {

// Which of so many ranks have done something.
class Tally {
 public:
  Tally() = default;
  explicit Tally(int ranks) : marked_(ranks) {}

  // False if that rank was marked already.
  bool mark(int rank);
  bool has(int rank) const { return marked_[rank]; }
  bool complete() const { return count_ > 0 && count_ == marked_.size(); }

  // "rank 3", or "ranks 1, 2, 5 and 20 more".
  std::string missing() const;

 private:
  std::vector<bool> marked_;
  std::size_t count_ = 0;
};

// One incarnation of a region. When it is dropped, a blank one takes its place.
struct Region {
  int index = 0;
  std::string name;
  RegionState state = RegionState::absent;
  std::string reason;

  std::vector<PeerId> nodes;
  Enlist master;

  std::vector<PeerId> ranks;  // As many as the first to arrive said there are.
  Roster roster;
  Tally met, joined, ready, finished;

  std::optional<Model> model;  // Until it has been compared with the run's.
  bool model_matches = false;
  std::vector<Digest> digests;  // What each rank joined with.
  bool admitted = false;
  Report report;
  Digest final_digest = 0;

  int rank_count() const { return static_cast<int>(ranks.size()); }
};

// A peer that has claimed a place.
struct Member {
  Region& region;
  int rank;  // Negative for a node.

  std::string name() const;
};

class Membership {
 public:
  Membership(const RunFile& run, Effects& effects);

  std::span<Region> regions() { return regions_; }
  std::span<const Region> regions() const { return regions_; }
  std::optional<Member> find(PeerId peer);

  // Each of these throws if the peer cannot have what it asks for, and then changes nothing.
  void welcome(const Peer& peer);
  void meet(const Peer& peer, const Meet& message);
  void enlist(const Peer& peer, const Enlist& message);

  // Tells the region's ranks and nodes why, and frees their places.
  void drop(Region& region, const std::string& reason);

  // Why the first region to be dropped was.
  const std::string& first_trouble() const { return first_trouble_; }

  void send_to_ranks(const Region& region, const Message& message);
  void dismiss(Region& region, const Message& last_words);

 private:
  Region& region_of(const Peer& peer, Role role);

  const RunFile& run_;
  Effects& effects_;
  std::vector<Region> regions_;
  std::string first_trouble_;
  std::map<PeerId, std::pair<int, int>> places_;  // The region and the rank.
};

// "region eu", or "regions eu, us".
std::string name_regions(std::span<const std::string> names);

}  // namespace farsync::coordinator
