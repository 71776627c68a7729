#include "region_agent/ballot.h"

namespace farsync {

// Each is a minimum, so what any rank may want is negated.
void Ballot::cast(const rank::Vote& vote, Step step, Timing timing) {
  count();
  const std::int64_t where = 2 * step.number + (timing == Timing::blocking ? 0 : 1);
  values_ = {where,
             -where,
             vote.arrived.number,
             vote.called.number,
             vote.starts,
             -std::int64_t{vote.drain},
             -std::int64_t{vote.rejoin},
             -static_cast<std::int64_t>(vote.halt),
             std::int64_t{vote.upload}};
  pending_ = collectives_.all_reduce({values_.data(), std::ssize(values_), DType::i64},
                                     Reduction::min, timing);
}

std::optional<rank::Vote> Ballot::count() {
  if (!pending_) return result_;
  pending_->wait();
  const auto [least, most, arrived, called, starts, drain, rejoin, halt, upload] = values_;
  if (least != -most) {
    fail(
        "one of its region's ranks waits at step {}, and another has gone past step {}: all the "
        "ranks of a region must make the same steps",
        least / 2, (-most - 1) / 2);
  }
  pending_.reset();
  result_ = {{arrived},  {called},    static_cast<int>(starts),
             drain != 0, rejoin != 0, static_cast<rank::Vote::Halting>(-halt),
             upload != 0};
  return result_;
}

}  // namespace farsync
