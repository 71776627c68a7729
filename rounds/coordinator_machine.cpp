#include "rounds/coordinator_machine.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/units.h"

namespace farsync::coordinator {

Effects Machine::handle(Time now, Event event) {
  if (over()) return {};
  now_ = now;
  if (!started_) started_ = last_progress_ = now;
  try {
    std::visit([this](auto& each) { this->on(each); }, event);
  } catch (const Error& error) {
    end(RunState::failed, error.what());
  }
  return std::exchange(effects_, {});
}

// One deadline covers every wait: if anyone is stuck, soon nobody makes progress.
void Machine::on(const Tick& /*event*/) {
  const Time deadline = last_progress_ + run_.coordinator.wait;
  if (now_ >= deadline) {
    fail("waited {} for {}; `coordinator.wait` sets how long",
         format_duration(run_.coordinator.wait), waiting_for());
  }
  effects_.emplace_back(WakeAt{deadline});
}

void Machine::on(const Stored& event) {
  last_progress_ = now_;
  if (exchange_) {
    exchange_->on(event);
  } else {
    admission_.on(event);
  }
}

// A run that is given up before it starts was most likely given up because of a region.
void Machine::on(const Fault& event) {
  const std::string& trouble = membership_.first_trouble();
  const bool related = !exchange_ && !trouble.empty();
  end(RunState::failed, related ? fmt::format("{}; then {}", trouble, event.reason) : event.reason);
}

void Machine::on(Received& event) {
  const std::optional<Member> member = membership_.find(event.peer.id);
  if (!member) return receive(event.peer, event.message);
  try {
    receive(*member, event.message);
  } catch (const Error& error) {
    lose(member->region, fmt::format("{} failed: {}", member->name(), error.what()));
  }
}

void Machine::on(const Disconnected& event) {
  const std::optional<Member> member = membership_.find(event.peer.id);
  if (member) lose(member->region, fmt::format("lost {}: {}", member->name(), event.reason));
}

// Whatever a peer with no place does, it costs the run nothing.
void Machine::receive(const Peer& stranger, const Message& message) {
  try {
    if (std::holds_alternative<Enter>(message)) return membership_.welcome(stranger);
    if (std::holds_alternative<Failure>(message)) return;
    if (const auto* meet = std::get_if<Meet>(&message)) {
      membership_.meet(stranger, *meet);
    } else if (const auto* enlist = std::get_if<Enlist>(&message)) {
      membership_.enlist(stranger, *enlist);
    } else {
      fail("a message came before its sender had a place in the run");
    }
    last_progress_ = now_;
  } catch (const Error& error) {
    effects_.emplace_back(Dismiss{stranger.id, Failure{error.what()}});
    effects_.emplace_back(Announce{fmt::format("refused a peer: {}", error.what()), true});
  }
}

void Machine::receive(const Member& member, Message& message) {
  if (const auto* failure = std::get_if<Failure>(&message)) {
    if (member.rank >= 0) fail("{}", failure->reason);
    return lose(member.region, failure->reason);  // A node names the rank itself.
  }
  if (member.rank < 0) fail("it sent a message that is not for nodes to send");

  if (auto* report = std::get_if<Report>(&message)) {
    if (report->step > member.region.report.step) last_progress_ = now_;
    member.region.report = std::move(*report);
    return;
  }

  // Each message goes to the stage that the run is in, if that stage has a use for it.
  const auto deliver_to = [&](auto& stage) {
    const auto deliver = [&](auto& body) {
      if constexpr (requires { stage.receive(member, body); }) {
        stage.receive(member, body);
      } else {
        fail("it sent a message out of turn");
      }
    };
    std::visit(deliver, message);
  };
  last_progress_ = now_;
  if (exchange_) {
    deliver_to(*exchange_);
    if (exchange_->everyone_finished()) end(RunState::finished, "");
  } else {
    deliver_to(admission_);
    if (admission_.everyone_ready()) start();
  }
}

// Until the run starts, a region can be put right and come again.
void Machine::lose(Region& region, const std::string& reason) {
  const bool fatal = exchange_ || (region.index == 0 && admission_.uploading());
  membership_.drop(region, reason);
  if (fatal) {
    end(RunState::failed, reason);
  } else {
    effects_.emplace_back(Announce{reason, true});
  }
}

void Machine::start() {
  state_ = RunState::running;
  exchange_.emplace(run_, *admission_.layout(), admission_.digests(), membership_, effects_);
  for (Region& region : membership_.regions()) {
    region.state = RegionState::live;
    membership_.send_to_ranks(region, Start{});
  }
  effects_.emplace_back(
      Announce{fmt::format("training {} parameters", admission_.layout()->parameters())});
}

void Machine::end(RunState state, const std::string& reason) {
  state_ = state;
  failure_ = reason;
  for (Region& region : membership_.regions()) {
    if (state == RunState::finished) {
      membership_.dismiss(region, Finished{});
    } else if (!region.ranks.empty() || !region.nodes.empty()) {
      membership_.dismiss(region, Failure{"the run has failed: " + reason});
      region.state = RegionState::dropped;
    }
  }
  effects_.emplace_back(Exit{});
}

std::string Machine::waiting_for() const {
  return exchange_ ? exchange_->waiting_for() : admission_.waiting_for();
}

Status Machine::status(Time now) const {
  Status status{run_.name, state_, over() ? failure_ : "waiting for " + waiting_for()};
  status.elapsed = now - started_.value_or(now);
  if (admission_.layout()) status.parameters = admission_.layout()->parameters();
  if (exchange_) {
    status.round = exchange_->last_stored();
    status.step = exchange_->last_step();
    status.digest = exchange_->digest();
    status.warnings = exchange_->warnings();
  }
  for (const Region& region : membership_.regions()) {
    const int ranks =
        region.ranks.empty() ? run_.regions[region.index].ranks() : region.rank_count();
    status.regions.push_back({region.name, region.state, region.reason, ranks, region.report});
    if (region.finished.complete()) status.regions.back().digest = region.final_digest;
    status.step = std::max(status.step, region.report.step);
  }
  return status;
}

}  // namespace farsync::coordinator
