#include "rounds/observer.h"

#include "core/codec_settings.h"

#include <algorithm>
#include <utility>

namespace farsync::coordinator {
namespace {

constexpr std::int64_t kUnthinned = 1000;
constexpr double kPerAge = 200;
constexpr Seconds kLongestGap{300};

std::int64_t values_in(std::span<const Chunk> chunks) {
  std::int64_t values = 0;
  for (const Chunk& chunk : chunks) {
    for (const Piece& piece : chunk.pieces) values += piece.count;
  }
  return values;
}

}  // namespace

bool Thinning::passes(Seconds now) {
  if (passed_ >= kUnthinned && now - last_ <= std::min(now / kPerAge, kLongestGap)) return false;
  ++passed_;
  last_ = now;
  return true;
}

Observer::Observer(const RunFile& run, Options options)
    : log_(std::move(options.log)), started_{run.name, options.simulated} {
  for (const RegionSettings& region : run.regions) {
    started_.regions.push_back(region.name);
    regions_[region.name].progress.region = region.name;
  }
}

void Observer::carry_on(const events::Entry& entry) {
  now_ = std::max(now_, entry.time);
  if (const auto* progress = std::get_if<events::Progress>(&entry.what)) {
    regions_[progress->region].progress = *progress;
    regions_[progress->region].thinning.passes(now_);
  }
  if (std::holds_alternative<events::Exchange>(entry.what)) rounds_.passes(now_);
  if (std::holds_alternative<events::Announcement>(entry.what)) announcements_.passes(now_);
}

Effects Observer::handle(Machine& machine, Time now, Event event) {
  if (!origin_) {
    origin_ = now - now_;
    log(started_);
  }
  now_ = now - *origin_;
  const auto see_any = [this](const auto& each) { this->see(each); };
  std::visit(see_any, event);
  Effects effects = machine.handle(now, std::move(event));
  for (const Effect& effect : effects) {
    std::visit(see_any, effect);
    if (std::holds_alternative<Exit>(effect)) end(machine.status(now));
  }
  return effects;
}

void Observer::see(const Amended& event) {
  for (const RegionSettings& region : event.run->regions) {
    regions_[region.name].progress.region = region.name;
  }
}

void Observer::see(const Received& event) {
  const std::string& name = event.peer.region;
  const auto region = regions_.find(name);
  if (region == regions_.end()) return;
  PeerState& peer = peers_[event.peer.id];
  peer.region = &region->second;

  const auto count_payload = [&](const auto& message) {
    if constexpr (requires { message.payload; }) {
      peer.region->progress.bytes_up += message.payload.size();
    }
  };
  std::visit(count_payload, event.message);

  if (const auto* chunk = std::get_if<OfferChunk>(&event.message)) {
    if (Offering* offer = offering(chunk->round, name)) {
      offer->chunk_bytes[chunk->chunk] = chunk->payload.size();
    }
  } else if (const auto* word = std::get_if<Offer>(&event.message)) {
    if (Offering* offer = offering(word->round, name)) offer->last_word = now_;
  } else if (const auto* progress = std::get_if<Report>(&event.message)) {
    report(peer, *progress);
  } else if (std::holds_alternative<Ready>(event.message)) {
    peer.ready = now_;
  }
}

// Notes that a part of this offer has just come. Null if it has come too late to count.
Observer::Offering* Observer::offering(Round round, const std::string& region) {
  if (round <= merged_ || (open_.size() > kMaxFragments && !open_.contains(round))) return nullptr;
  RoundState& state = open_[round];
  if (state.closed) return nullptr;
  Offering& offer = state.offers.try_emplace(region, Offering{{region, now_}, now_}).first->second;
  offer.upload.ended = now_;
  return &offer;
}

void Observer::see(const Send& effect) {
  const auto found = peers_.find(effect.peer);
  if (found == peers_.end()) return;
  PeerState& peer = found->second;
  if (const auto* chunk = std::get_if<UpdateChunk>(&effect.message)) {
    peer.region->progress.bytes_down += chunk->payload.size();
  } else if (std::holds_alternative<Start>(effect.message) && peer.ready) {
    peer.held = now_ - *std::exchange(peer.ready, std::nullopt);
  }
}

void Observer::see(const SendAnchor& effect) {
  const auto peer = peers_.find(effect.peer);
  if (peer == peers_.end() || !layout_) return;
  for (const std::size_t chunk : effect.chunks) {
    peer->second.region->progress.bytes_down +=
        layout_->chunks()[chunk].padded_values() * sizeof(float);
  }
}

void Observer::see(const Prepare& effect) {
  layout_ = effect.layout;
  log(events::Model{layout_->parameters()});
}

void Observer::see(const Announce& effect) {
  if (announcements_.passes(now_)) log(events::Announcement{effect.text, effect.warning});
}

void Observer::see(const Store& effect) {
  if (const auto* closed = std::get_if<RoundClosed>(&effect.record)) close(*closed);
  if (const auto* merged = std::get_if<RoundMerged>(&effect.record)) complete(merged->round);
}

void Observer::close(const RoundClosed& record) {
  RoundState& state = open_[record.call.round];
  const SyncSettings& sync = record.call.sync;
  state.closed = true;
  state.exchange = {.round = record.call.round,
                    .fragment = record.call.fragment,
                    .step = record.step,
                    .codec = label_of(sync.codec, sync.rate),
                    .codec_down = label_of(sync.update_codec(), sync.rate),
                    .closed = now_,
                    .stored = now_};
}

void Observer::see(const Stored& event) {
  const auto round = open_.find(event.round);
  if (round == open_.end() || std::exchange(round->second.stored, true)) return;
  round->second.exchange.stored = now_;
}

void Observer::see(const Merged& event) {
  const auto round = open_.find(merging_);
  if (round == open_.end()) return;
  events::Exchange& exchange = round->second.exchange;
  if (exchange.bytes == 0) exchange.sending = now_;
  exchange.bytes += event.packed.size();
}

void Observer::complete(Round round) {
  RoundState state = std::move(open_[round]);
  open_.erase(open_.begin(), open_.upper_bound(round));
  merged_ = round;
  if (!state.closed || !rounds_.passes(now_)) return;

  events::Exchange& exchange = state.exchange;
  if (layout_) exchange.values = values_in(layout_->fragment(exchange.fragment));
  if (exchange.bytes == 0) exchange.sending = now_;
  exchange.merged = now_;
  for (auto& [region, offer] : state.offers) {
    for (const auto& chunk : offer.chunk_bytes) offer.upload.bytes += chunk.second;
    exchange.uploads.push_back(offer.upload);
    awaiting_adoption_[round][region] = offer.last_word;
  }
  if (awaiting_adoption_.size() > kMaxFragments)
    awaiting_adoption_.erase(awaiting_adoption_.begin());
  log(std::move(exchange));
}

// A rank's instants are on its own clock. The offer that came fastest took half a round trip, and
// that ties its clock to this one.
void Observer::report(PeerState& peer, const Report& report) {
  events::Progress& progress = peer.region->progress;
  if (peer.held && report.handshake > Seconds{}) {
    progress.rtt = std::max(report.handshake - *peer.held, Seconds{});
  }
  for (const RoundTimes& times : report.rounds) {
    const auto round = awaiting_adoption_.find(times.round);
    if (round == awaiting_adoption_.end()) continue;
    const auto word = round->second.extract(progress.region);
    if (round->second.empty()) awaiting_adoption_.erase(round);
    if (!word) continue;
    peer.lag = std::min(peer.lag.value_or(Seconds::max()), word.mapped() - times.offering);
    const Seconds shift = *peer.lag - progress.rtt.value_or(Seconds{}) / 2;
    log(events::Adoption{progress.region, times.round, times.offering + shift,
                         times.offered + shift, times.arrived + shift, times.needed + shift,
                         times.adopting + shift, times.adopted + shift});
  }

  progress.step = report.step;
  progress.steps_made = report.steps_made;
  progress.elapsed = report.elapsed;
  progress.waited = report.waited;
  progress.metrics = report.metrics;
  if (peer.region->thinning.passes(now_)) log(progress);
}

void Observer::end(const Status& status) {
  for (const auto& [name, region] : regions_) {
    if (region.progress.step > Step{}) log(region.progress);
  }
  log(events::Ended{std::string(name_of(status.state)), status.reason});
}

}  // namespace farsync::coordinator
