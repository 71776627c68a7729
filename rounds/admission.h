// How a region gets into a run that has an anchor: it downloads that, catches up with the updates,
// and makes a first step, while the rounds go on without it. Only then do they wait for it.
#pragma once

#include <string>
#include <vector>

#include "rounds/exchange.h"
#include "rounds/membership.h"

namespace farsync::coordinator {

class Admission {
 public:
  Admission(Context& context, Membership& membership)
      : context_(context), membership_(membership) {}

  // These throw if the sender is at fault.
  void receive(const Member& member, Model& message);
  void receive(const Member& member, const Join& message);
  void receive(const Member& member, const Ready& message);

  // Sends a rank that has come back whatever it has missed.
  void welcome_back(const Member& member, Round received, Exchange& exchange);

  void review(Exchange& exchange);

  // Until a run has started for the first time, its regions wait for each other.
  bool gathering() const;
  bool downloading() const;
  std::string waiting_for() const;

 private:
  void admit(Region& region, Exchange& exchange);
  bool can_resume(const Region& region, const Exchange& exchange) const;
  void start(const std::vector<Region*>& regions, Exchange& exchange, bool together);
  Start start_for(const Region& region, Exchange& exchange, bool together) const;
  void announce(Region& region);

  Context& context_;
  Membership& membership_;
};

}  // namespace farsync::coordinator
