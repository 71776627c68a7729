// Who is in a run: which peer is which rank of which region, who is away, and who has been
// replaced. A rank is known by its token, so it keeps its place from one connection to the next,
// and from one coordinator to the next.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "rounds/context.h"
#include "rounds/region.h"

namespace farsync::coordinator {

class Membership {
 public:
  explicit Membership(Context& context) : context_(context) { add_regions(); }

  std::deque<Region>& regions() { return regions_; }
  const std::deque<Region>& regions() const { return regions_; }
  Region& region_named(const std::string& name);  // Throws if the run has none.
  std::optional<Member> find(PeerId peer);

  void add_regions();  // Those that the run file has gained.
  void restore(std::span<const Standing> standings);

  // A rank that has started takes its seat again, and the member is returned. Any other is a
  // newcomer, or is told what to do. Throws if it can have no place, and then changes nothing.
  std::optional<Member> meet(const Peer& peer, const Meet& message);

  void on(const Disconnected& event);
  void review();  // Gives up on those who have been away for too long.

  // Tells the ranks why, and frees their places. Their nodes will start others.
  void drop(Region& region, const std::string& reason, std::optional<int> rank = std::nullopt);
  void drop(const Member& member, const std::string& reason);
  void drop_incarnation(Region& region, std::int64_t incarnation, const std::string& reason);

  // Frees the places of ranks that can join again as they are.
  void send_back(Region& region, const std::string& reason);

  // Changes a region's standing, and logs it.
  void change(Region& region, RegionState state, const std::string& reason);

  void send(const Crew& crew, const Message& message);
  void dismiss(std::optional<Crew>& crew, const Message& last_words);

 private:
  std::optional<Member> meet_again(Region& region, PeerId peer, const Meet& message);
  void meet_newcomer(Region& region, PeerId peer, const Meet& message);
  void seat(Region& region, Crew& crew, int rank, PeerId peer);
  void make_way(Region& region);
  void start_over(Region& region);
  void expect_soon(Crew& crew) const;
  void vacate(Region& region, const std::string& reason, const Message& last_words);
  void drop_newcomers(Region& region, const std::string& reason, std::optional<int> rank);

  Context& context_;
  std::deque<Region> regions_;
  std::unordered_map<PeerId, std::pair<int, int>> places_;  // The region and the rank.
};

}  // namespace farsync::coordinator
