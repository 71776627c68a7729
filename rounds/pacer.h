// The pace of elastic mode: when a round is called, and for how long it then waits for the slow.
#pragma once

#include <deque>

#include "rounds/membership.h"
#include "rounds/open_round.h"

namespace farsync::coordinator {

class Pacer {
 public:
  Pacer(Context& context, Membership& membership, Round last_round)
      : context_(context), membership_(membership), called_(last_round) {}

  // Calls each round, up to this one, that a quorum of the regions still training has reached.
  void review(Round furthest);

  Round called() const { return called_; }
  void resend(PeerId rank);

  // The grace starts once such a quorum has offered. With nobody training there is none: the last
  // rounds wait for every live region.
  bool grace_is_over(OpenRound& round);

 private:
  template <class Test>
  bool quorum_passes(const Test& test) const;

  Context& context_;
  Membership& membership_;
  Round called_;
  Time last_call_ = context_.now;
  Seconds period_{};  // Between the last two calls.
};

}  // namespace farsync::coordinator
