#include "farsync.pb.h"
#include "proto/protobuf.h"

namespace farsync {
namespace {

// ---- Parts of messages

void fill(pb::Sync* out, const SyncSettings& in) {
  out->set_every(in.every);
  out->set_fragments(in.fragments);
  out->set_overlap(in.overlap);
  out->set_mix(in.mix);
  out->set_codec(static_cast<std::uint32_t>(in.codec));
  out->set_feedback(in.feedback);
  out->set_mode(static_cast<std::uint32_t>(in.mode));
  out->set_quorum(in.quorum);
  out->set_timeout(in.timeout.count());
}

void fill(pb::Model* out, const Model& in) {
  for (const TensorSpec& spec : in.tensors) {
    pb::Tensor* tensor = out->add_tensors();
    tensor->set_name(spec.name);
    tensor->mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
    tensor->set_kind(static_cast<std::uint32_t>(spec.kind));
    tensor->set_part(spec.part);
    tensor->mutable_aliases()->Add(spec.aliases.begin(), spec.aliases.end());
    tensor->set_stored_as(static_cast<std::uint32_t>(spec.stored_as));
    tensor->set_digest(spec.digest);
  }
}

void fill(pb::Report* out, const Report& in) {
  out->set_step(in.step.number);
  out->set_total_steps(in.total_steps.number);
  out->set_elapsed(in.elapsed.count());
  out->set_waited(in.waited.count());
  for (const auto& [name, value] : in.metrics) {
    pb::Pair* metric = out->add_metrics();
    metric->set_name(name);
    metric->set_number(value);
  }
}

void fill(pb::Enlist* out, const Enlist& in) {
  out->set_host(in.host);
  out->set_port(in.port);
}

void fill(pb::Chunk* out, Round round, std::size_t index) {
  out->set_round(round.number);
  out->set_index(index);
}

void fill(pb::RegionStatus* out, const RegionStatus& in) {
  out->set_name(in.name);
  out->set_state(static_cast<std::uint32_t>(in.state));
  out->set_reason(in.reason);
  out->set_ranks(in.ranks);
  fill(out->mutable_report(), in.report);
  out->set_bytes_up(in.traffic.up);
  out->set_bytes_down(in.traffic.down);
  if (in.digest) out->set_digest(*in.digest);
}

// ---- Bodies of both messages and records

void put(auto& envelope, const AnchorChunk& in) {
  fill(envelope.mutable_anchor_chunk(), {}, in.chunk);
}

void put(auto& envelope, const FrozenChunk& in) {
  fill(envelope.mutable_frozen_chunk(), {}, in.chunk);
}

void put(auto& envelope, const Manifest& in) {
  pb::Manifest* out = envelope.mutable_manifest();
  fill(out->mutable_model(), in.model);
  out->set_fragments(in.fragments);
  out->set_round(in.round.number);
  out->set_step(in.step.number);
}

void put(auto& envelope, const Status& in) {
  pb::Status* out = envelope.mutable_status();
  out->set_name(in.name);
  out->set_state(static_cast<std::uint32_t>(in.state));
  out->set_reason(in.reason);
  out->set_round(in.round.number);
  out->set_step(in.step.number);
  if (in.digest) out->set_digest(*in.digest);
  out->set_parameters(in.parameters);
  out->set_elapsed(in.elapsed.count());
  for (const RegionStatus& region : in.regions) fill(out->add_regions(), region);
  out->mutable_warnings()->Add(in.warnings.begin(), in.warnings.end());
}

// ---- Bodies of messages

void put(pb::Message& m, const Enter&) { m.mutable_enter(); }
void put(pb::Message& m, const Upload&) { m.mutable_upload(); }
void put(pb::Message& m, const Ready&) { m.mutable_ready(); }
void put(pb::Message& m, const Start&) { m.mutable_start(); }
void put(pb::Message& m, const Finished&) { m.mutable_finished(); }
void put(pb::Message& m, const StatusRequest&) { m.mutable_status_request(); }
void put(pb::Message& m, const AnchorRequest&) { m.mutable_anchor_request(); }
void put(pb::Message& m, const Failure& in) { m.mutable_failure()->set_reason(in.reason); }
void put(pb::Message& m, const Join& in) { m.mutable_join()->set_digest(in.owned_digest); }
void put(pb::Message& m, const Finish& in) { m.mutable_finish()->set_digest(in.owned_digest); }
void put(pb::Message& m, const Model& in) { fill(m.mutable_model(), in); }
void put(pb::Message& m, const Report& in) { fill(m.mutable_report(), in); }
void put(pb::Message& m, const Enlist& in) { fill(m.mutable_enlist(), in); }
void put(pb::Message& m, const OfferChunk& in) {
  fill(m.mutable_offer_chunk(), in.round, in.chunk);
}

void put(pb::Message& m, const UpdateChunk& in) {
  fill(m.mutable_update_chunk(), in.round, in.chunk);
}

void put(pb::Message& m, const Heartbeat& in) {
  m.mutable_heartbeat()->set_timeout(in.timeout.count());
}

void put(pb::Message& m, const Hello& in) {
  pb::Hello* out = m.mutable_hello();
  out->set_role(static_cast<std::uint32_t>(in.role));
  out->set_region(in.region);
  out->set_session(in.session);
}

void put(pb::Message& m, const Welcome& in) {
  pb::Welcome* out = m.mutable_welcome();
  out->set_seed(in.seed);
  out->set_region_index(in.region_index);
  out->set_region_count(in.region_count);
  fill(out->mutable_sync(), in.sync);
  out->set_wait(in.wait.count());
}

void put(pb::Message& m, const Meet& in) {
  pb::Meet* out = m.mutable_meet();
  out->set_rank(in.rank);
  out->set_ranks(in.ranks);
  out->set_address(in.address);
}

void put(pb::Message& m, const Roster& in) {
  m.mutable_roster()->mutable_addresses()->Add(in.addresses.begin(), in.addresses.end());
}

void put(pb::Message& m, const Admit& in) {
  m.mutable_admit()->set_download(in.download);
  m.mutable_admit()->set_owned_digest(in.owned_digest);
}

void put(pb::Message& m, const Offer& in) {
  pb::Offer* out = m.mutable_offer();
  out->set_round(in.round.number);
  out->set_step(in.step.number);
  out->set_samples(in.samples);
  out->set_counts_steps(in.counts_steps);
  out->set_drained(in.drained);
}

void put(pb::Message& m, const Update& in) {
  pb::Update* out = m.mutable_update();
  out->set_round(in.round.number);
  out->set_empty(in.empty);
  out->set_last(in.last);
  out->set_digest(in.digest);
  out->set_owned_digest(in.owned_digest);
}

void put(pb::Message& m, const Placement& in) {
  pb::Placement* out = m.mutable_placement();
  out->set_run(in.run);
  out->set_node(in.node);
  out->set_nodes(in.nodes);
  out->set_ranks_per_node(in.ranks_per_node);
  fill(out->mutable_master(), in.master);
  out->set_state_dir(in.state_dir);
  for (const auto& [name, value] : in.env) {
    pb::Pair* variable = out->add_env();
    variable->set_name(name);
    variable->set_text(value);
  }
}

// ---- Bodies of records

void put(pb::Record& r, const LoggedOffer& in) {
  fill(r.mutable_logged_offer(), in.round, in.chunk);
  r.mutable_logged_offer()->set_region(in.region);
}

void put(pb::Record& r, const RoundClosed& in) {
  pb::RoundClosed* out = r.mutable_round_closed();
  out->set_round(in.call.round.number);
  out->set_fragment(in.call.fragment);
  out->set_due(in.call.step.number);
  fill(out->mutable_sync(), in.call.sync);
  out->set_lr(in.outer.lr);
  out->set_momentum(in.outer.momentum);
  out->set_step(in.step.number);
  out->mutable_samples()->Add(in.samples.begin(), in.samples.end());
}

void put(pb::Record& r, const RoundMerged& in) {
  r.mutable_round_merged()->set_round(in.round.number);
  r.mutable_round_merged()->set_digest(in.digest);
}

template <class Envelope>
std::string serialise(const auto& variant) {
  Envelope envelope;
  std::visit([&](const auto& body) { put(envelope, body); }, variant);
  return envelope.SerializeAsString();
}

}  // namespace

std::string to_protobuf(const Message& message) { return serialise<pb::Message>(message); }
std::string to_protobuf(const Record& record) { return serialise<pb::Record>(record); }

}  // namespace farsync
