#include <iterator>

#include "core/error.h"
#include "core/run_file.h"
#include "farsync.pb.h"
#include "proto/protobuf.h"

namespace farsync {
namespace {

// Sums of a few hundred of these cannot overflow.
constexpr std::int64_t kMaxCount = std::int64_t{1} << 53;

template <class T>
T in_range(std::string_view what, auto value, T low, T high) {
  using Wire = decltype(value);
  if (!(static_cast<Wire>(low) <= value && value <= static_cast<Wire>(high))) {
    fail("a malformed frame: its {} is {}, outside {} to {}", what, value, static_cast<Wire>(low),
         static_cast<Wire>(high));
  }
  return static_cast<T>(value);
}

template <class Enum>
Enum up_to(std::string_view what, std::uint32_t value, Enum last) {
  return in_range(what, value, Enum{}, last);
}

std::int64_t count(std::uint64_t value) {
  return in_range<std::int64_t>("count", value, 0, kMaxCount);
}

Seconds seconds(double value) { return Seconds{in_range("duration", value, 0.0, 1e9)}; }
int ranks(std::uint32_t value) { return in_range("rank count", value, 1, kMaxRegionRanks); }
int fragments(std::uint32_t value) { return in_range("fragment count", value, 1, kMaxFragments); }

SyncSettings read(const pb::Sync& in) {
  const auto every = in_range<std::int64_t>("interval", in.every(), 1, kMaxEvery);
  return {every,
          fragments(in.fragments()),
          in_range<std::int64_t>("overlap", in.overlap(), 0, every - 1),
          in_range("mix", in.mix(), 0.0, 1.0),
          up_to("codec", in.codec(), *std::rbegin(kCodecs)),
          in_range("feedback", in.feedback(), 0.0, 1.0),
          up_to("mode", in.mode(), Mode::lockstep),
          in_range("quorum", in.quorum(), 1, kMaxRegions),
          seconds(in.timeout())};
}

Model read(const pb::Model& in) {
  Model model;
  for (const pb::Tensor& tensor : in.tensors()) {
    model.tensors.push_back({tensor.name(),
                             {tensor.shape().begin(), tensor.shape().end()},
                             up_to("kind of tensor", tensor.kind(), Kind::local),
                             tensor.part(),
                             {tensor.aliases().begin(), tensor.aliases().end()},
                             up_to("type of tensor", tensor.stored_as(), DType::boolean),
                             tensor.digest()});
  }
  validate(model.tensors);
  return model;
}

Manifest read(const pb::Manifest& in) {
  return {read(in.model()), fragments(in.fragments()), {count(in.round())}, {count(in.step())}};
}

Report read(const pb::Report& in) {
  Report report{
      {count(in.step())}, {count(in.total_steps())}, seconds(in.elapsed()), seconds(in.waited())};
  in_range<std::size_t>("number of metrics", in.metrics_size(), 0, kMaxMetrics);
  for (const pb::Pair& metric : in.metrics()) report.metrics[metric.name()] = metric.number();
  return report;
}

std::optional<Digest> digest_of(const auto& in) {
  return in.has_digest() ? std::optional<Digest>(in.digest()) : std::nullopt;
}

Status read(const pb::Status& in) {
  Status status{in.name(),
                up_to("state", in.state(), RunState::failed),
                in.reason(),
                {count(in.round())},
                {count(in.step())},
                digest_of(in),
                count(in.parameters()),
                seconds(in.elapsed())};
  for (const pb::RegionStatus& region : in.regions()) {
    status.regions.push_back({region.name(),
                              up_to("state", region.state(), RegionState::dropped),
                              region.reason(),
                              ranks(region.ranks()),
                              read(region.report()),
                              {region.bytes_up(), region.bytes_down()},
                              digest_of(region)});
  }
  status.warnings.assign(in.warnings().begin(), in.warnings().end());
  return status;
}

Hello read(const pb::Hello& in) {
  return {up_to("role", in.role(), Role::reader), in.region(), in.session()};
}

Welcome read(const pb::Welcome& in) {
  const int regions = in_range("region count", in.region_count(), 1, kMaxRegions);
  return {in.seed(), in_range("region", in.region_index(), 0, regions - 1), regions,
          read(in.sync()), seconds(in.wait())};
}

Meet read(const pb::Meet& in) {
  const int rank_count = ranks(in.ranks());
  return {in_range("rank", in.rank(), 0, rank_count - 1), rank_count, in.address()};
}

Offer read(const pb::Offer& in) {
  return {{count(in.round())},
          {count(in.step())},
          count(in.samples()),
          in.counts_steps(),
          in.drained()};
}

Update read(const pb::Update& in) {
  return {{count(in.round())}, in.empty(), in.last(), in.digest(), in.owned_digest()};
}

Enlist read(const pb::Enlist& in) { return {in.host(), in_range("port", in.port(), 0, 65535)}; }

Placement read(const pb::Placement& in) {
  const int nodes = ranks(in.nodes());
  Placement placement{in.run(),
                      in_range("node", in.node(), 0, nodes - 1),
                      nodes,
                      in_range("ranks per node", in.ranks_per_node(), 1, kMaxRegionRanks / nodes),
                      read(in.master()),
                      in.state_dir()};
  for (const pb::Pair& variable : in.env()) placement.env[variable.name()] = variable.text();
  return placement;
}

RoundClosed read(const pb::RoundClosed& in) {
  const SyncSettings sync = read(in.sync());
  RoundClosed closed{{{count(in.round())},
                      in_range("fragment", in.fragment(), 0, sync.fragments - 1),
                      {count(in.due())},
                      sync},
                     {in.lr(), in.momentum()},
                     {count(in.step())}};
  in_range("region count", in.samples_size(), 1, kMaxRegions);
  for (const std::uint64_t samples : in.samples()) closed.samples.push_back(count(samples));
  return closed;
}

template <class Body>
Body read(const pb::Chunk& in, const Payload& payload) {
  return {{count(in.round())}, in.index(), payload};
}

template <class Envelope>
Envelope parse(std::string_view control) {
  Envelope envelope;
  if (!envelope.ParseFromArray(control.data(), static_cast<int>(control.size()))) {
    fail("a malformed frame: its control part is not Protobuf");
  }
  return envelope;
}

[[noreturn]] void unknown_body() {
  fail("a frame of an unknown kind, perhaps from a newer farsync");
}

}  // namespace

Message message_from_protobuf(std::string_view control, const Payload& payload) {
  using M = pb::Message;
  const M m = parse<M>(control);
  switch (m.body_case()) {
    case M::kHello: return read(m.hello());
    case M::kHeartbeat: return Heartbeat{seconds(m.heartbeat().timeout())};
    case M::kFailure: return Failure{m.failure().reason()};
    case M::kEnter: return Enter{};
    case M::kWelcome: return read(m.welcome());
    case M::kMeet: return read(m.meet());
    case M::kRoster: return Roster{{m.roster().addresses().begin(), m.roster().addresses().end()}};
    case M::kModel: return read(m.model());
    case M::kJoin: return Join{m.join().digest()};
    case M::kUpload: return Upload{};
    case M::kAnchorChunk: return AnchorChunk{m.anchor_chunk().index(), payload};
    case M::kFrozenChunk: return FrozenChunk{m.frozen_chunk().index(), payload};
    case M::kAdmit: return Admit{m.admit().download(), m.admit().owned_digest()};
    case M::kReady: return Ready{};
    case M::kStart: return Start{};
    case M::kOffer: return read(m.offer());
    case M::kOfferChunk: return read<OfferChunk>(m.offer_chunk(), payload);
    case M::kUpdateChunk: return read<UpdateChunk>(m.update_chunk(), payload);
    case M::kUpdate: return read(m.update());
    case M::kReport: return read(m.report());
    case M::kFinish: return Finish{m.finish().digest()};
    case M::kFinished: return Finished{};
    case M::kEnlist: return read(m.enlist());
    case M::kPlacement: return read(m.placement());
    case M::kStatusRequest: return StatusRequest{};
    case M::kStatus: return read(m.status());
    case M::kAnchorRequest: return AnchorRequest{};
    case M::kManifest: return read(m.manifest());
    case M::BODY_NOT_SET: break;
  }
  unknown_body();
}

Record record_from_protobuf(std::string_view control, const Payload& payload) {
  using R = pb::Record;
  const R r = parse<R>(control);
  switch (r.body_case()) {
    case R::kManifest: return read(r.manifest());
    case R::kAnchorChunk: return AnchorChunk{r.anchor_chunk().index(), payload};
    case R::kFrozenChunk: return FrozenChunk{r.frozen_chunk().index(), payload};
    case R::kLoggedOffer:
      return LoggedOffer{{count(r.logged_offer().round())},
                         in_range("region", r.logged_offer().region(), 0, kMaxRegions - 1),
                         r.logged_offer().index(),
                         payload};
    case R::kRoundClosed: return read(r.round_closed());
    case R::kRoundMerged:
      return RoundMerged{{count(r.round_merged().round())}, r.round_merged().digest()};
    case R::kStatus: return read(r.status());
    case R::BODY_NOT_SET: break;
  }
  unknown_body();
}

}  // namespace farsync
