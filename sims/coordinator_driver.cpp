#include "sims/coordinator_driver.h"

#include <cmath>

#include "core/units.h"
#include "sims/parcels.h"

namespace farsync::sims {

using namespace coordinator;

namespace {

// In a real run, reports and chunks show progress between rounds, however far apart those are. So
// here `coordinator.wait` bounds only the wait for a quorum.
RunFile patient(RunFile run) {
  run.coordinator.wait = kMaxDuration;
  return run;
}

}  // namespace

CoordinatorDriver::CoordinatorDriver(const World& world, Route& route, Task on_start, Log log)
    : world_(world),
      route_(route),
      on_start_(std::move(on_start)),
      machine_(patient(world.run)),
      counted_(world.run.regions.size()) {
  if (log) observer_.emplace(world.run, Observer::Options{std::move(log), /*simulated=*/true});
  handle(Tick{});
}

void CoordinatorDriver::handle(Event&& event) {
  const Time now = world_.clock.now();
  for (Effect& effect : observer_ ? observer_->handle(machine_, now, std::move(event))
                                  : machine_.handle(now, std::move(event))) {
    std::visit([this](auto& each) { this->perform(each); }, effect);
  }
}

// ---- Connections

PeerId CoordinatorDriver::connect(int region, Role role, Deliver deliver) {
  const auto id = static_cast<PeerId>(connections_.size());
  connections_.push_back({{id, role, world_.run.regions[region].name}, region, std::move(deliver)});
  return id;
}

void CoordinatorDriver::hang_up(PeerId peer, const std::string& reason, bool silent) {
  Connection& ended = connection(peer);
  ended.hung_up = true;
  world_.network.abandon(ended.region);
  if (!std::exchange(ended.dismissed, true)) handle(Disconnected{ended.peer, reason, silent});
}

void CoordinatorDriver::receive(PeerId from, Message&& message) {
  const Connection& sender = connection(from);
  if (!sender.dismissed) handle(Received{sender.peer, std::move(message)});
}

void CoordinatorDriver::carry(PeerId peer, Message&& message, bool up) {
  if (free_letters_.empty()) free_letters_.push_back(&letters_.emplace_back());
  Letter* letter = free_letters_.back();
  free_letters_.pop_back();
  letter->peer = peer;
  letter->up = up;
  letter->message = std::move(message);

  const Connection& way = connection(peer);
  const auto arrived = [this, letter] { arrive(*letter); };
  if (way.peer.role == Role::node) {
    world_.clock.at(world_.network.next_contact(way.region), arrived);
  } else if (up) {
    route_.up(way.region, parcel_of(letter->message), arrived);
  } else {
    route_.down(way.region, parcel_of(letter->message), arrived);
  }
}

void CoordinatorDriver::arrive(Letter& letter) {
  if (letter.up) {
    receive(letter.peer, std::move(letter.message));
  } else if (const Connection& receiver = connection(letter.peer); !receiver.hung_up) {
    if (std::holds_alternative<Start>(letter.message) && !std::exchange(started_, true))
      on_start_();
    receiver.deliver(std::move(letter.message));
  }
  free_letters_.push_back(&letter);
}

void CoordinatorDriver::watch_quorum() {
  const Seconds wait = world_.run.coordinator.wait;
  world_.clock.after(wait, [this, wait, since = world_.clock.now()] {
    if (world_.ledger.membership_changed != since) return;
    const Status now = status();
    const auto present = std::ranges::count_if(now.regions, [](const RegionStatus& region) {
      return region.state != RegionState::dropped && region.state != RegionState::drained;
    });
    if (present >= world_.run.sync.quorum) return;
    handle(Fault{fmt::format("it had no quorum for {}, which `coordinator.wait` sets, and was {}",
                             format_duration(wait), now.reason)});
  });
}

// ---- Effects

void CoordinatorDriver::perform(const WakeAt& effect) {
  wake_ = effect.time;
  world_.clock.at(wake_, [this, time = wake_] {
    if (time == wake_) handle(Tick{});
  });
}

void CoordinatorDriver::perform(Dismiss& effect) {
  connection(effect.peer).dismissed = true;
  carry(effect.peer, std::move(effect.last_words), false);
}

void CoordinatorDriver::perform(const Load& effect) {
  handle(Loaded{.chunk = effect.values.chunk, .ticket = effect.ticket});
}

void CoordinatorDriver::perform(const SendAnchor& effect) {
  const Costs& costs = world_.costs;
  const double bytes =
      started_ ? 4 * costs.values : costs.regions[connection(effect.peer).region].anchor_down;
  for (const std::size_t chunk : effect.chunks) {
    carry(effect.peer, AnchorChunk{chunk, Payload::of_size(std::llround(bytes)), effect.round},
          false);
  }
}

void CoordinatorDriver::perform(const Unpack& effect) {
  handle(Unpacked{.offer = effect.offer, .ticket = effect.ticket});
}

// The route charges for the log's writes.
void CoordinatorDriver::perform(const Store& effect) {
  if (const auto* closed = std::get_if<RoundClosed>(&effect.record)) {
    for (std::size_t i = 0; i < counted_.size(); ++i) {
      counted_[i] += static_cast<double>(closed->samples[i]);
    }
  } else if (started_ && std::holds_alternative<Standings>(effect.record)) {
    world_.ledger.membership_changed = world_.clock.now();
    watch_quorum();
  }
}

void CoordinatorDriver::perform(const Sync& effect) {
  const bool closes = std::exchange(synced_, effect.round) != effect.round;
  route_.sync(closes ? std::optional(effect.round) : std::nullopt,
              [this, round = effect.round] { handle(Stored{round}); });
}

void CoordinatorDriver::perform(const Merge& effect) {
  route_.merge(effect.round->call.round, [this, chunk = effect.chunk] {
    handle(Merged{chunk, Payload::of_size(std::llround(world_.costs.update_bytes))});
  });
}

}  // namespace farsync::sims
