// How a mesh finds out that it has failed, whom it blames, and how it tells its peers.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "region_agent/collectives/mesh.h"

namespace farsync::collectives {
namespace {

// How long a failing rank waits for its peers to have their say.
constexpr Seconds kLinger{0.04};
constexpr std::size_t kMostNamed = 16;

std::string name_ranks(std::span<const int> ranks) {
  const auto named = ranks.first(std::min(ranks.size(), kMostNamed));
  return fmt::format(
      "rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(named, ", "),
      ranks.size() > kMostNamed ? fmt::format(" and {} more", ranks.size() - kMostNamed) : "");
}

}  // namespace

void Mesh::check_agreement(const Header& theirs) {
  if (theirs.operation < operation_ && peers_[theirs.sender].loss.empty()) {
    give_up(
        fmt::format("the ranks disagree about operation {}: rank {} is in {} with rank {}, "
                    "which has gone on without it",
                    theirs.operation, theirs.sender, describe(theirs.signature()), rank_));
  }
  if (theirs.operation == operation_ && running_ && theirs.signature() != *running_) {
    disagree(fmt::format("rank {} is in {}, and rank {} in {}", rank_, describe(*running_),
                         theirs.sender, describe(theirs.signature())));
  }
}

void Mesh::check_early() {
  for (const auto& [key, arrival] : early_) check_agreement(arrival.header);
}

void Mesh::check_peers() {
  if (is_given_up()) give_up(farewell_->reason);
  for (const int rank : lost_) {
    Peer& peer = peers_[rank];
    if (!peer.is_partner) continue;
    if (purpose_ == Purpose::data) give_up_on_losses();
    pending_ -= std::exchange(peer.pending, 0);
  }
}

// A rank that says it is waiting is not to blame. It will soon time out and tell us who is.
void Mesh::time_out(Time since, Time now) {
  const bool is_patient = now - since < 1.5 * deadline_;
  std::vector<int> late;
  for (int rank = 0; rank < ranks(); ++rank) {
    const Peer& peer = peers_[rank];
    if (peer.pending > 0 && !(is_patient && peer.said_waiting > since)) late.push_back(rank);
  }
  if (late.empty()) return;
  give_up(fmt::format("rank {} waited {} for {} in operation {}, {}", rank_,
                      format_duration(deadline_), name_ranks(late), operation_,
                      describe(*running_)));
}

void Mesh::note_farewell(const Arrival& arrival) {
  lose(arrival.header.sender, arrival.bytes);
  if (!farewell_ || arrival.header.operation < farewell_->operation) {
    farewell_ = {arrival.header.operation, arrival.bytes};
  }
}

void Mesh::lose(int peer, const std::string& reason) {
  if (!peers_[peer].loss.empty()) return;
  peers_[peer].loss = reason;
  lost_.push_back(peer);
}

// A partner may have left over another's failure, before it was connected enough to say so.
void Mesh::give_up_on_losses() {
  const Time end = monotonic_now() + kLinger;
  while (!is_given_up() && monotonic_now() < end) {
    if (!note_departures()) port_->sleep(end - monotonic_now());
  }
  if (is_given_up()) give_up(farewell_->reason);
  std::vector<std::string_view> reasons;
  for (const int rank : lost_) {
    if (peers_[rank].is_partner && reasons.size() < kMostNamed)
      reasons.push_back(peers_[rank].loss);
  }
  give_up(fmt::to_string(fmt::join(reasons, "; ")));
}

void Mesh::disagree(const std::string& details) {
  give_up(fmt::format("the ranks disagree about operation {}: {}", operation_, details));
}

void Mesh::give_up(const std::string& reason) {
  verdict_ = reason;
  fail("{}", reason);
}

void Mesh::close(const std::string& reason) {
  if (!port_) return;
  const std::string text =
      verdict_.empty() ? fmt::format("rank {} gave up: {}", rank_, reason) : verdict_;
  try {
    note_departures();  // This also connects to whoever has just begun to wait for us.
    for (const int peer : port_->connected()) {
      if (peers_[peer].loss.empty()) {
        port_->tell(peer, header(Purpose::farewell), text);
      }
    }
    linger();
  } catch (const Error&) {  // Ignored: the peers will lose their connections instead.
  }
  port_.reset();
  early_.clear();
  scratch_.reset();
}

// A partner that is still writing to a socket when it closes may never read the farewell. So
// partners get a moment to answer with their own.
void Mesh::linger() {
  const auto is_there = [&](int peer) { return peers_[peer].loss.empty(); };
  const Time end = monotonic_now() + kLinger;
  while (monotonic_now() < end) {
    if (note_departures()) continue;
    if (!port_->is_busy() && std::ranges::none_of(partners_, is_there)) return;
    port_->sleep(end - monotonic_now());
  }
}

// Progress for a rank that has failed. Returns whether there was any.
bool Mesh::note_departures() {
  const PortEvents& events = port_->progress();
  for (const Arrival& arrival : events.arrivals) {
    if (arrival.header.purpose == Purpose::farewell) note_farewell(arrival);
  }
  for (const Loss& loss : events.losses) lose(loss.peer, loss.reason);
  port_->decline_all();
  return !events.idle;
}

}  // namespace farsync::collectives
