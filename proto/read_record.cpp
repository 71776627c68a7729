#include <cfloat>

#include "proto/protobuf.h"
#include "proto/reading.h"

namespace farsync {
namespace {

using namespace reading;
using reading::read;

int region(std::uint32_t value) { return in_range("region", value, 0, kMaxRegions - 1); }

Call read(const pb::Call& in) {
  const SyncSettings sync = read(in.sync());
  return {{count(in.round())},
          in_range("fragment", in.fragment(), 0, sync.fragments - 1),
          {count(in.step())},
          sync};
}

Course read(const pb::Course& in) {
  const Schedule schedule = read(in.schedule());
  return {RunId{in.run()}, schedule, in.has_filed() ? read(in.filed()) : schedule.latest.tuning,
          in_range("usual delta", in.usual_delta(), 0.0F, FLT_MAX)};
}

RoundClosed read(const pb::RoundClosed& in) {
  RoundClosed closed{.call = read(in.call()),
                     .outer = outer_in(in),
                     .step = {count(in.step())},
                     .course = read(in.course()),
                     .last = in.last(),
                     .save = in.save(),
                     .stop = in.stop(),
                     .milestone = in.milestone()};
  const int regions = in_range("region count", in.samples_size(), 1, kMaxRegions);
  in_range("number of outcomes", in.outcomes_size(), regions, regions);
  for (const std::uint64_t samples : in.samples()) closed.samples.push_back(count(samples));
  for (const std::uint32_t each : in.outcomes()) closed.outcomes.push_back(outcome(each));
  return closed;
}

Standings read(const pb::Standings& all) {
  Standings standings;
  for (const pb::Standing& in : all.regions()) {
    Standing standing{.region = region(in.region()),
                      .state = region_state(in.state()),
                      .reason = in.reason(),
                      .since = {count(in.since())},
                      .incarnation = count(in.incarnation()),
                      .start = read(in.start()),
                      .digest = digest_of(in)};
    const bool seated =
        standing.state == RegionState::live || standing.state == RegionState::joining;
    in_range("rank count", in.tokens_size(), seated ? 1 : 0, kMaxRegionRanks);
    for (const std::uint64_t token : in.tokens()) standing.tokens.push_back(Token{token});
    standings.regions.push_back(std::move(standing));
  }
  return standings;
}

Checkpoint read(const pb::Checkpoint& in) {
  return {{count(in.round())},
          {count(in.step())},
          read(in.course()),
          in.digest(),
          count(in.first_log())};
}

Bookmark read(const pb::Bookmark& in) {
  Bookmark bookmark{read(in.holding()),
                    ranks(in.ranks()),
                    {count(in.step())},
                    {count(in.offered())},
                    read(in.schedule())};
  for (const std::uint64_t samples : in.unoffered()) bookmark.unoffered.push_back(count(samples));
  for (const pb::OpenOffer& each : in.offers()) {
    bookmark.offers.push_back({read(each.call()), read(each.offer()), count(each.taken())});
  }
  return bookmark;
}

}  // namespace

Record record_from_protobuf(std::string_view control, const Payload& payload) {
  using R = pb::Record;
  const R r = parse<R>(Medium::log, control);
  switch (r.body_case()) {
    case R::kManifest: return read(r.manifest());
    case R::kFrozenChunk: return FrozenChunk{r.frozen_chunk().index(), payload};
    case R::kStateChunk:
      return StateChunk{up_to("plane", r.state_chunk().plane(), Plane::weights),
                        r.state_chunk().index(), payload};
    case R::kKeptChunk:
      return KeptChunk{{count(r.kept_chunk().round())},
                       r.kept_chunk().index(),
                       r.kept_chunk().digest(),
                       payload};
    case R::kLoggedOffer:
      return LoggedOffer{{count(r.logged_offer().round())},
                         region(r.logged_offer().region()),
                         r.logged_offer().index(),
                         payload};
    case R::kRoundClosed: return read(r.round_closed());
    case R::kRoundMerged:
      return RoundMerged{{count(r.round_merged().round())}, r.round_merged().digest()};
    case R::kStatus: return read(r.status());
    case R::kStandings: return read(r.standings());
    case R::kCheckpoint: return read(r.checkpoint());
    case R::kBookmark: return read(r.bookmark());
    case R::kEnd: return End{};
    case R::BODY_NOT_SET: break;
  }
  unknown_body();
}

}  // namespace farsync
