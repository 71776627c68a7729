#include "rounds/membership.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "proto/limits.h"

namespace farsync::coordinator {
namespace {

bool holds(const std::optional<Crew>& crew, int rank, PeerId peer) {
  return crew && rank < crew->ranks() && crew->seats[rank].peer == peer;
}

bool holds(const std::optional<Crew>& crew, int rank, Token token) {
  return crew && rank < crew->ranks() && crew->seats[rank].token == token;
}

std::string replaced(const Region& region) {
  return fmt::format(
      "region {} has been replaced by ranks that started later. If they are meant to train "
      "together, give each its own RANK, and set WORLD_SIZE",
      region.name);
}

}  // namespace

void Membership::add_regions() {
  while (regions_.size() < context_.run.regions.size()) {
    const int index = static_cast<int>(regions_.size());
    regions_.push_back({context_.run.regions[index].name, {index}});
  }
}

void Membership::restore(std::span<const Standing> standings) {
  const Seconds timeout = context_.run.sync.timeout;
  const Crew::Absence absence{
      context_.now + timeout,
      fmt::format("it did not come back within {} of the coordinator's restart",
                  format_duration(timeout))};
  for (const Standing& standing : standings) {
    Region& region = regions_.at(standing.region);
    region.standing = standing;
    region.expected_until = context_.now + kGathering;
    if (!region.is(RegionState::live) && !region.is(RegionState::joining)) continue;
    Crew& crew = region.crew.emplace(std::ssize(standing.tokens), standing.incarnation,
                                     context_.new_ticket());
    crew.stage = Crew::Stage::started;
    crew.restored = true;
    crew.last_progress = context_.now;
    for (int rank = 0; rank < crew.ranks(); ++rank) {
      crew.seats[rank].token = standing.tokens[rank];
      crew.away[rank] = absence;
    }
  }
}

Region& Membership::region_named(const std::string& name) {
  const auto region = std::ranges::find(regions_, name, &Region::name);
  if (region == regions_.end()) {
    std::vector<std::string> names;
    names.reserve(regions_.size());
    for (const Region& each : regions_) names.push_back(each.name);
    fail("the run has no region {:?}, only {}", name, name_regions(names));
  }
  return *region;
}

std::optional<Member> Membership::find(PeerId peer) {
  const auto place = places_.find(peer);
  if (place == places_.end()) return std::nullopt;
  Region& region = regions_[place->second.first];
  const int rank = place->second.second;
  return Member{region, holds(region.crew, rank, peer) ? *region.crew : *region.newcomers, rank};
}

// ---- Coming

std::optional<Member> Membership::meet(const Peer& peer, const Meet& message) {
  Region& region = region_named(peer.region);
  const std::vector<Token>& tokens = region.standing.tokens;
  if (std::ssize(tokens) == message.ranks && tokens[message.rank] == message.token) {
    return meet_again(region, peer.id, message);
  }
  if (message.run == RunId{}) {
    meet_newcomer(region, peer.id, message);
  } else if (tokens.empty() && !region.crew) {
    context_.emit(Send{peer.id, Rejoin{"the run is being recovered from its regions"}});
  } else {
    fail("{}", replaced(region));
  }
  return std::nullopt;
}

std::optional<Member> Membership::meet_again(Region& region, PeerId peer, const Meet& message) {
  if (region.has_started()) {
    seat(region, *region.crew, message.rank, peer);
    return Member{region, *region.crew, message.rank};
  }
  if (region.has_left() && !region.crew) {
    context_.emit(Dismiss{peer, Finished{}});
  } else if (region.crew) {
    fail("{}", replaced(region));
  } else if (message.incarnation != 0 && message.incarnation < region.oldest_incarnation) {
    fail("region {} has been dropped: {}", region.name, region.standing.reason);
  } else {
    context_.emit(Send{peer, Rejoin{region.standing.reason}});
  }
  return std::nullopt;
}

void Membership::meet_newcomer(Region& region, PeerId peer, const Meet& message) {
  if (message.incarnation != 0 && message.incarnation < region.oldest_incarnation) {
    fail("the nodes of region {} have been told to start other ranks", region.name);
  }
  if (holds(region.crew, message.rank, message.token)) start_over(region);
  if (!region.newcomers) {
    region.newcomers.emplace(message.ranks, message.incarnation, context_.new_ticket());
    if (message.again) expect_soon(*region.newcomers);
  }
  Crew& crew = *region.newcomers;
  if (message.ranks != crew.ranks()) {
    fail("rank {} of region {} has WORLD_SIZE={}, and an earlier one had {}", message.rank,
         region.name, message.ranks, crew.ranks());
  }
  Crew::Seat& place = crew.seats[message.rank];
  if (place.peer && place.token != message.token) {
    fail("region {} has a rank {} already: give each rank its own RANK, and set WORLD_SIZE",
         region.name, message.rank);
  }
  place.token = message.token;
  seat(region, crew, message.rank, peer);
  crew.addresses.resize(crew.ranks());
  crew.addresses[message.rank] = message.address;
  crew.met.mark(message.rank);
  context_.last_progress = crew.last_progress = context_.now;
  if (!crew.met.complete() || !crew.away.empty()) return;

  std::size_t bytes = 0;
  for (const std::string& address : crew.addresses) bytes += address.size();
  if (bytes > kMaxListingBytes) {
    const std::string reason = fmt::format(
        "the addresses of region {}'s ranks take {} bytes, and the limit is {}: fewer devices in "
        "UCX_NET_DEVICES make them shorter",
        region.name, bytes, kMaxListingBytes);
    return drop_newcomers(region, reason, std::nullopt);
  }
  make_way(region);
  region.crew = std::exchange(region.newcomers, std::nullopt);
  region.crew->stage = Crew::Stage::joining;
  if (region.recovery) region.recovery->met = context_.now;
  send(*region.crew, Roster{std::exchange(region.crew->addresses, {})});
}

void Membership::seat(Region& region, Crew& crew, int rank, PeerId peer) {
  const std::optional<PeerId> former = std::exchange(crew.seats[rank].peer, peer);
  if (former && former != peer) {
    places_.erase(*former);
    context_.emit(Dismiss{*former, Failure{"its rank has opened another connection", true}});
  }
  places_[peer] = {region.index(), rank};
  crew.away.erase(rank);
  crew.restored = false;
}

// The ranks that the log speaks of may have saved and left while there was no coordinator. Then
// these are their heirs, and no round should close before that is known.
void Membership::make_way(Region& region) {
  if (!region.crew) return;
  if (region.crew->restored && region.is(RegionState::live)) {
    region.crew.reset();
    region.expected_until = context_.now + kGathering;
    change(region, RegionState::stopped, "its ranks have been started again");
  } else {
    vacate(region, fmt::format("region {} has started again", region.name),
           Failure{replaced(region)});
  }
}

// Before its Start, a crew does not pick up where a lost connection left off: all its ranks connect
// again, so that nothing from the first attempt can reach the second.
void Membership::start_over(Region& region) {
  std::optional<Crew> former = std::exchange(region.crew, std::nullopt);
  const Failure again{"another rank of its region lost its connection", true};
  if (!region.newcomers) {
    expect_soon(
        region.newcomers.emplace(former->ranks(), former->incarnation, context_.new_ticket()));
  }
  dismiss(former, again);
}

// Ranks that have met before need no time to start. If one is missing, it may have left for good.
void Membership::expect_soon(Crew& crew) const {
  crew.last_progress = context_.now;
  for (int rank = 0; rank < crew.ranks(); ++rank) {
    crew.away[rank] = {context_.now + context_.run.sync.timeout, "it did not connect again"};
  }
}

// ---- Going

void Membership::on(const Disconnected& event) {
  const std::optional<Member> member = find(event.peer.id);
  if (!member) return;
  Region& region = member->region;
  places_.erase(event.peer.id);
  member->crew.seats[member->rank].peer.reset();
  const Crew::Absence absence{
      context_.now + (event.silent ? Seconds{} : kReconnect), event.reason,
      context_.now - (event.silent ? context_.run.sync.timeout : Seconds{})};
  member->crew.away[member->rank] = absence;

  const Crew::Stage stage = member->crew.stage;
  if (stage == Crew::Stage::meeting || stage >= Crew::Stage::starting || event.silent) return;
  const bool alone = !region.newcomers;
  start_over(region);
  if (alone) region.newcomers->away[member->rank] = absence;
}

void Membership::review() {
  const auto overdue = [this](Region& region, std::optional<Crew>& crew) {
    if (!crew || (crew->stage == Crew::Stage::started && region.has_left())) return;
    for (const auto& [rank, absence] : crew->away) {
      if (!context_.passed(absence.deadline)) continue;
      const Member member{region, *crew, rank};
      return drop(member, fmt::format("lost {}: {}", member.name(), absence.reason));
    }
  };
  int live = 0;
  for (Region& region : regions_) {
    overdue(region, region.crew);
    overdue(region, region.newcomers);
    // An earlier coordinator may have sent their nodes away, and the ranks have missed that.
    if (region.newcomers && region.newcomers->incarnation > region.oldest_incarnation &&
        context_.passed(region.newcomers->last_progress + context_.run.sync.timeout)) {
      drop_newcomers(region, fmt::format("the nodes of region {} did not come back", region.name),
                     std::nullopt);
    }
    live += region.is(RegionState::live) ? 1 : 0;
  }
  for (Region& region : regions_) {
    if (region.is(RegionState::stopped) && !region.crew && live >= context_.run.sync.quorum &&
        context_.passed(region.expected_until)) {
      const std::string reason = fmt::format("region {} did not resume within {}", region.name,
                                             format_duration(kGathering));
      change(region, RegionState::dropped, reason);
      context_.warn(reason);
    }
  }
}

void Membership::drop(const Member& member, const std::string& reason) {
  if (member.crew.stage == Crew::Stage::meeting) {
    drop_newcomers(member.region, reason, member.rank);
  } else {
    drop(member.region, reason, member.rank);
  }
}

void Membership::drop(Region& region, const std::string& reason, std::optional<int> rank) {
  region.trouble = {region.crew->incarnation, reason, rank};
  vacate(region, reason, Failure{reason});
}

void Membership::drop_newcomers(Region& region, const std::string& reason,
                                std::optional<int> rank) {
  region.trouble = {region.newcomers->incarnation, reason, rank};
  dismiss(region.newcomers, Failure{reason});
  if (!region.crew) vacate(region, reason, Failure{reason});
}

void Membership::drop_incarnation(Region& region, std::int64_t incarnation,
                                  const std::string& reason) {
  if (region.newcomers && region.newcomers->incarnation == incarnation) {
    dismiss(region.newcomers, Failure{reason});
  }
  if (!region.crew || region.crew->incarnation == incarnation) {
    vacate(region, reason, Failure{reason});
  }
}

void Membership::send_back(Region& region, const std::string& reason) {
  vacate(region, reason, Failure{reason, true});  // They will connect again, and hear of it.
}

// A region that has left in good order keeps that standing, and with it the right to resume.
void Membership::vacate(Region& region, const std::string& reason, const Message& last_words) {
  const bool had_started = region.has_started();
  Time lost = context_.now;
  if (had_started) {
    for (const auto& [rank, absence] : region.crew->away) lost = std::min(lost, absence.since);
  }
  dismiss(region.crew, last_words);
  if (had_started && region.has_left()) return;
  context_.warn(reason);
  if (had_started) region.recovery = {lost, context_.now};
  if (had_started || region.is(RegionState::absent)) {
    change(region, RegionState::dropped, reason);
  } else if (region.is(RegionState::dropped)) {
    region.standing.reason = reason;
  }
}

void Membership::change(Region& region, RegionState state, const std::string& reason) {
  region.standing.state = state;
  region.standing.reason = reason;
  region.standing.since = context_.last_closed;
  context_.emit(Store{Standings{{region.standing}}});
}

void Membership::send(const Crew& crew, const Message& message) {
  for (const Crew::Seat& seat : crew.seats) {
    if (seat.peer) context_.emit(Send{*seat.peer, message});
  }
}

void Membership::dismiss(std::optional<Crew>& crew, const Message& last_words) {
  if (!crew) return;
  for (const Crew::Seat& seat : crew->seats) {
    if (!seat.peer) continue;
    places_.erase(*seat.peer);
    context_.emit(Dismiss{*seat.peer, last_words});
  }
  crew.reset();
}

}  // namespace farsync::coordinator
