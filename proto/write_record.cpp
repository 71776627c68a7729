#include "proto/protobuf.h"
#include "proto/writing.h"

namespace farsync {
namespace {

using namespace writing;
using writing::fill;
using writing::put;

void fill(pb::Call* out, const Call& in) {
  out->set_round(in.round.number);
  out->set_fragment(in.fragment);
  out->set_step(in.step.number);
  fill(out->mutable_sync(), in.sync);
}

void fill(pb::Course* out, const Course& in) {
  out->set_run(number(in.run));
  fill(out->mutable_schedule(), in.schedule);
  if (in.filed != in.schedule.latest.tuning) fill(out->mutable_filed(), in.filed);
  out->set_usual_delta(in.usual_delta);
}

void put(pb::Record& r, const End&) { r.mutable_end(); }

void put(pb::Record& r, const LoggedOffer& in) {
  fill(r.mutable_logged_offer(), in.round, in.chunk);
  r.mutable_logged_offer()->set_region(in.region);
}

void put(pb::Record& r, const StateChunk& in) {
  fill(r.mutable_state_chunk(), {}, in.chunk);
  r.mutable_state_chunk()->set_plane(number(in.plane));
}

void put(pb::Record& r, const KeptChunk& in) {
  fill(r.mutable_kept_chunk(), in.round, in.chunk);
  r.mutable_kept_chunk()->set_digest(in.digest);
}

void put(pb::Record& r, const RoundClosed& in) {
  pb::RoundClosed* out = r.mutable_round_closed();
  fill(out->mutable_call(), in.call);
  out->set_lr(in.outer.lr);
  out->set_momentum(in.outer.momentum);
  out->set_merge(number(in.outer.merge));
  out->set_step(in.step.number);
  out->mutable_samples()->Add(in.samples.begin(), in.samples.end());
  for (const Outcome outcome : in.outcomes) out->add_outcomes(number(outcome));
  fill(out->mutable_course(), in.course);
  out->set_last(in.last);
  out->set_save(in.save);
  out->set_milestone(in.milestone);
  out->set_stop(in.stop);
}

void put(pb::Record& r, const RoundMerged& in) {
  r.mutable_round_merged()->set_round(in.round.number);
  r.mutable_round_merged()->set_digest(in.digest);
}

void put(pb::Record& r, const Standings& in) {
  pb::Standings* all = r.mutable_standings();
  for (const Standing& standing : in.regions) {
    pb::Standing* out = all->add_regions();
    out->set_region(standing.region);
    out->set_state(number(standing.state));
    out->set_reason(cut_to_fit(standing.reason));
    out->set_since(standing.since.number);
    for (const Token token : standing.tokens) out->add_tokens(number(token));
    out->set_incarnation(standing.incarnation);
    fill(out->mutable_start(), standing.start);
    if (standing.digest) out->set_digest(*standing.digest);
  }
}

void put(pb::Record& r, const Checkpoint& in) {
  pb::Checkpoint* out = r.mutable_checkpoint();
  out->set_round(in.round.number);
  out->set_step(in.step.number);
  fill(out->mutable_course(), in.course);
  out->set_digest(in.digest);
  out->set_first_log(in.first_log);
}

void put(pb::Record& r, const Bookmark& in) {
  pb::Bookmark* out = r.mutable_bookmark();
  fill(out->mutable_holding(), in.holding);
  out->set_ranks(in.ranks);
  out->set_step(in.step.number);
  out->set_offered(in.offered.number);
  fill(out->mutable_schedule(), in.schedule);
  out->mutable_unoffered()->Add(in.unoffered.begin(), in.unoffered.end());
  for (const OpenOffer& each : in.offers) {
    pb::OpenOffer* offer = out->add_offers();
    fill(offer->mutable_call(), each.call);
    fill(offer->mutable_offer(), each.offer);
    offer->set_taken(each.taken);
  }
}

}  // namespace

std::string to_protobuf(const Record& record) {
  pb::Record envelope;
  std::visit([&](const auto& body) { put(envelope, body); }, record);
  return envelope.SerializeAsString();
}

}  // namespace farsync
