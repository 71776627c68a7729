// Derives a run's event log from what the coordinator's machine is told and what it asks for. Like
// the machine it does no I/O, so real and simulated runs log alike. It judges nothing: whatever
// comes twice, late or never, it logs what it can.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/event_log.h"
#include "rounds/coordinator_machine.h"

namespace farsync::coordinator {

// Passes the first thousand of something. After that it passes one in each 200th of the run's age,
// or in each five minutes if that is sooner: fewer than 7,500 in two weeks.
class Thinning {
 public:
  bool passes(Seconds now);

 private:
  std::int64_t passed_ = 0;
  Seconds last_{};
};

class Observer {
 public:
  struct Options {
    std::function<void(const events::Entry&)> log;
    bool simulated = false;
  };

  Observer(const RunFile& run, Options options);

  // Takes each entry of a restarted coordinator's log, before the first event.
  void carry_on(const events::Entry& entry);

  // Stands in for `machine.handle(now, event)`.
  Effects handle(Machine& machine, Time now, Event event);

 private:
  struct RegionState {
    events::Progress progress;
    Thinning thinning;
  };

  struct PeerState {
    RegionState* region = nullptr;
    std::optional<Seconds> ready, held;  // When it said Ready, and how long Start then took.
    std::optional<Seconds>
        lag;  // The least by which an offer's arrival exceeded its sender's clock.
  };

  struct Offering {
    events::Upload upload;
    Seconds last_word{};  // Rank 0's came no later.
    std::map<std::size_t, std::size_t> chunk_bytes;
  };

  struct RoundState {
    events::Exchange exchange;
    std::map<std::string, Offering> offers;
    bool closed = false, stored = false;
  };

  void see(const Received& event);
  void see(const Disconnected& event) { peers_.erase(event.peer.id); }
  void see(const Amended& event);
  void see(const Stored& event);
  void see(const Merged& event);
  void see(const Send& effect);
  void see(const Dismiss& effect) { peers_.erase(effect.peer); }
  void see(const Prepare& effect);
  void see(const SendAnchor& effect);
  void see(const Store& effect);
  void see(const Merge& effect) { merging_ = effect.round->call.round; }
  void see(const Announce& effect);
  void see(const auto& /*other*/) {}

  Offering* offering(Round round, const std::string& region);
  void close(const RoundClosed& record);
  void complete(Round round);
  void report(PeerState& peer, const Report& report);
  void end(const Status& status);
  void log(events::Entry::What what) const { log_({now_, std::move(what)}); }

  std::function<void(const events::Entry&)> log_;
  events::Started started_;
  std::optional<Time> origin_;
  Seconds now_{};

  std::shared_ptr<const Layout> layout_;
  std::map<std::string, RegionState> regions_;
  std::unordered_map<PeerId, PeerState> peers_;
  std::map<Round, RoundState> open_;
  std::map<Round, std::map<std::string, Seconds>> awaiting_adoption_;  // With each `last_word`.
  Round merging_, merged_;
  Thinning rounds_, announcements_;
};

}  // namespace farsync::coordinator
