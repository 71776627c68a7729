#include "rounds/membership.h"

#include <algorithm>

#include "core/error.h"

namespace farsync::coordinator {
namespace {

std::string name_some(std::string_view noun, const auto& names) {
  constexpr std::size_t kNamed = 8;
  const auto named = std::span(names).first(std::min(names.size(), kNamed));
  return fmt::format(
      "{}{} {}{}", noun, names.size() == 1 ? "" : "s", fmt::join(named, ", "),
      names.size() > kNamed ? fmt::format(" and {} more", names.size() - kNamed) : "");
}

}  // namespace

std::string name_regions(std::span<const std::string> names) { return name_some("region", names); }

bool Tally::mark(int rank) {
  if (marked_[rank]) return false;
  marked_[rank] = true;
  ++count_;
  return true;
}

std::string Tally::missing() const {
  std::vector<std::size_t> ranks;
  for (std::size_t rank = 0; rank < marked_.size(); ++rank) {
    if (!marked_[rank]) ranks.push_back(rank);
  }
  return name_some("rank", ranks);
}

std::string Member::name() const {
  return rank < 0 ? fmt::format("a node of region {}", region.name)
                  : fmt::format("rank {} of region {}", rank, region.name);
}

Membership::Membership(const RunFile& run, Effects& effects) : run_(run), effects_(effects) {
  for (const RegionSettings& region : run.regions) {
    regions_.push_back({static_cast<int>(regions_.size()), region.name});
  }
}

std::optional<Member> Membership::find(PeerId peer) {
  const auto place = places_.find(peer);
  if (place == places_.end()) return std::nullopt;
  return Member{regions_[place->second.first], place->second.second};
}

Region& Membership::region_of(const Peer& peer, Role role) {
  if (peer.role != role) fail("that message is not one for its role");
  const auto region = std::ranges::find(regions_, peer.region, &Region::name);
  if (region == regions_.end()) {
    std::vector<std::string> names;
    for (const Region& each : regions_) names.push_back(each.name);
    fail("the run has no region {:?}, only {}", peer.region, name_regions(names));
  }
  return *region;
}

void Membership::welcome(const Peer& peer) {
  const Welcome welcome{run_.seed, region_of(peer, Role::rank).index,
                        static_cast<int>(regions_.size()), run_.sync, run_.coordinator.wait};
  effects_.emplace_back(Send{peer.id, welcome});
}

void Membership::meet(const Peer& peer, const Meet& message) {
  Region& region = region_of(peer, Role::rank);
  if (region.ranks.empty()) {
    region.state = RegionState::joining;
    region.reason.clear();
    region.ranks.resize(message.ranks);
    region.digests.resize(message.ranks);
    region.roster.addresses.resize(message.ranks);
    region.met = region.joined = region.ready = region.finished = Tally(message.ranks);
  }
  if (message.ranks != region.rank_count()) {
    fail("rank {} of region {} has WORLD_SIZE={}, and an earlier one had {}", message.rank,
         region.name, message.ranks, region.rank_count());
  }
  if (!region.met.mark(message.rank)) {
    fail("region {} has a rank {} already: give each rank its own RANK, and set WORLD_SIZE",
         region.name, message.rank);
  }
  places_[peer.id] = {region.index, message.rank};
  region.ranks[message.rank] = peer.id;
  region.roster.addresses[message.rank] = message.address;
  if (region.met.complete()) send_to_ranks(region, std::exchange(region.roster, {}));
}

void Membership::enlist(const Peer& peer, const Enlist& message) {
  Region& region = region_of(peer, Role::node);
  const RegionSettings& settings = run_.regions[region.index];
  if (std::ssize(region.nodes) == settings.nodes || !region.ranks.empty()) {
    fail("region {} has all its nodes already: the run file gives it {}", region.name,
         settings.nodes);
  }
  if (region.nodes.empty()) region.master = message;
  places_[peer.id] = {region.index, -1};
  region.nodes.push_back(peer.id);
  if (std::ssize(region.nodes) < settings.nodes) return;
  for (int node = 0; node < settings.nodes; ++node) {
    effects_.emplace_back(
        Send{region.nodes[node], Placement{run_.name, node, settings.nodes, settings.ranks_per_node,
                                           region.master, settings.state_dir, settings.env}});
  }
}

void Membership::drop(Region& region, const std::string& reason) {
  if (first_trouble_.empty()) first_trouble_ = reason;
  dismiss(region, Failure{reason});
  region = {.index = region.index,
            .name = region.name,
            .state = RegionState::dropped,
            .reason = reason,
            .report = region.report};
}

void Membership::send_to_ranks(const Region& region, const Message& message) {
  for (const PeerId rank : region.ranks) effects_.emplace_back(Send{rank, message});
}

void Membership::dismiss(Region& region, const Message& last_words) {
  std::erase_if(places_, [&](const auto& place) {
    if (place.second.first != region.index) return false;
    effects_.emplace_back(Dismiss{place.first, last_words});
    return true;
  });
}

}  // namespace farsync::coordinator
