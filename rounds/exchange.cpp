#include "rounds/exchange.h"

#include <algorithm>

#include "core/error.h"

namespace farsync::coordinator {
namespace {

// No sum of deltas below this, however often repeated and with whatever momentum, can round up to
// infinity in fp32. So refusing larger ones keeps the anchor finite without ever undoing a merge.
constexpr float kLargestDelta = 0x1p64F;

// Offers whose variance is below this share of their mean square are all but identical.
constexpr double kAlike = 1e-3;
constexpr int kRoundsAlike = 2;

}  // namespace

Exchange::OpenRound& Exchange::open(Round round) {
  if (round <= last_closed_ || round > last_merged_ + layout_.fragment_count()) {
    fail("it made an offer for round {}, which is not open", round);
  }
  while (last_merged_ + std::ssize(open_) < round) {
    const Call call = call_for(last_merged_ + (std::ssize(open_) + 1), run_.sync);
    OpenRound& opened = open_.emplace_back(OpenRound{call, layout_.fragment(call.fragment)});
    for (const Region& region : membership_.regions()) {
      opened.offers.push_back({{},
                               Tally(region.rank_count()),
                               std::vector<bool>(opened.chunks.size()),
                               std::vector<Payload>(opened.chunks.size())});
    }
  }
  return open_[round.number - last_merged_.number - 1];
}

void Exchange::receive(const Member& member, const Offer& message) {
  if (final_round_ && message.round > *final_round_) return;  // Done regions offer ahead.
  Assembly& assembly = open(message.round).offers[member.region.index];
  if (!assembly.ranks.mark(member.rank)) fail("it offered twice in round {}", message.round);
  if (!assembly.offer) assembly.offer = message;
  if (const Offer& first = *assembly.offer; message != first) {
    fail(
        "in round {} it is at step {} with {} samples, and another rank is at step {} with {}: all "
        "the ranks of a region must make the same steps, and give the whole region's batch size",
        message.round, message.step, message.samples, first.step, first.samples);
  }
  close_whole_rounds();
}

void Exchange::receive(const Member& member, const OfferChunk& message) {
  OpenRound& round = open(message.round);
  Assembly& assembly = round.offers[member.region.index];
  if (!contains(round.chunks, message.chunk) ||
      layout_.chunks()[message.chunk].owner(member.region.rank_count()) != member.rank) {
    fail("it offered chunk {} in round {}, which was not its to offer", message.chunk,
         message.round);
  }
  auto arrived = assembly.arrived[message.chunk - round.chunks.front().index];
  if (arrived) fail("it offered chunk {} twice in round {}", message.chunk, message.round);
  arrived = true;
  effects_.emplace_back(Unpack{{message.round, member.region.index, message.chunk, message.payload},
                               round.call.codec_for(layout_.chunks()[message.chunk].kind)});
}

void Exchange::on(const Unpacked& event) {
  const LoggedOffer& offer = event.offer;
  if (!(event.largest < kLargestDelta)) {
    fail("region {} has diverged: its offer for round {} has NaN, infinity or a huge value in {}",
         membership_.regions()[offer.region].name, offer.round, layout_.describe(offer.chunk));
  }
  OpenRound& round = open(offer.round);
  Assembly& assembly = round.offers[offer.region];
  assembly.codes[offer.chunk - round.chunks.front().index] = event.codes;
  ++assembly.unpacked;
  effects_.emplace_back(Store{offer});
  close_whole_rounds();
}

void Exchange::close_whole_rounds() {
  for (OpenRound& round : open_) {
    if (round.closed) continue;
    if (final_round_ || !std::ranges::all_of(round.offers, &Assembly::whole)) return;

    RoundClosed closed{round.call, run_.outer};
    bool drained = true;
    for (const Assembly& assembly : round.offers) {
      closed.step = std::max(closed.step, assembly.offer->step);
      closed.samples.push_back(assembly.offer->samples);
      round.empty &= assembly.offer->samples == 0;
      drained &= assembly.offer->drained;
    }
    round.closed = std::make_shared<RoundClosed>(closed);
    last_closed_ = round.call.round;
    last_step_ = closed.step;
    if (drained) final_round_ = last_closed_;
    check_weighting(round);
    effects_.emplace_back(Store{std::move(closed)});
    effects_.emplace_back(Sync{last_closed_});
  }
}

void Exchange::on(const Stored& event) {
  last_stored_ = event.round;
  merge_stored_rounds();
}

void Exchange::merge_stored_rounds() {
  while (last_merged_ < last_stored_ && open_.front().merging == 0) {
    OpenRound& round = open_.front();
    if (round.empty || round.chunks.empty()) {
      complete_oldest();
      continue;
    }
    round.merging = round.chunks.size();
    for (std::size_t i = 0; i < round.chunks.size(); ++i) {
      Merge merge{round.closed, round.chunks[i].index};
      for (Assembly& offer : round.offers) merge.codes.push_back(std::exchange(offer.codes[i], {}));
      effects_.emplace_back(std::move(merge));
    }
  }
}

void Exchange::on(const Merged& event) {
  OpenRound& round = open_.front();
  digests_.set(event.chunk, event.digest);
  round.variance += event.variance;
  round.mean_square += event.mean_square;
  for (const Region& region : membership_.regions()) {
    const int owner = layout_.chunks()[event.chunk].owner(region.rank_count());
    effects_.emplace_back(
        Send{region.ranks[owner], UpdateChunk{round.call.round, event.chunk, event.packed}});
  }
  if (--round.merging > 0) return;
  check_likeness(round);
  complete_oldest();
  merge_stored_rounds();
}

void Exchange::complete_oldest() {
  const OpenRound& round = open_.front();
  last_merged_ = round.call.round;
  digest_ = digests_.whole();
  for (const Region& region : membership_.regions()) {
    const std::vector<Digest> shares = digests_.by_owner(round.chunks, region.rank_count());
    for (int rank = 0; rank < region.rank_count(); ++rank) {
      const Update update{last_merged_, round.empty, last_merged_ == final_round_, digest_,
                          shares[rank]};
      effects_.emplace_back(Send{region.ranks[rank], update});
    }
  }
  effects_.emplace_back(Store{RoundMerged{last_merged_, digest_}});
  effects_.emplace_back(Publish{last_merged_, round.closed->step});
  open_.pop_front();
}

void Exchange::receive(const Member& member, const Finish& message) {
  Region& region = member.region;
  if (last_merged_ != final_round_ || !region.finished.mark(member.rank)) {
    fail("it finished out of turn");
  }
  region.final_digest += message.owned_digest;
  if (!region.finished.complete()) return;
  if (region.final_digest != digest_) {
    fail("its region ended with the digest {}, and the anchor has {}", to_hex(region.final_digest),
         to_hex(digest_));
  }
  region.state = RegionState::finished;
}

bool Exchange::everyone_finished() const {
  return std::ranges::all_of(membership_.regions(), [](const Region& region) {
    return region.state == RegionState::finished;
  });
}

std::string Exchange::waiting_for() const {
  if (last_stored_ < last_closed_)
    return fmt::format("the disk to store round {}", last_stored_ + 1);
  if (last_merged_ < last_stored_) return fmt::format("the merge of round {}", last_merged_ + 1);

  std::vector<std::string> late;
  for (const Region& region : membership_.regions()) {
    const bool done = final_round_ ? region.finished.complete()
                                   : !open_.empty() && open_.front().offers[region.index].whole();
    if (!done) late.push_back(region.name);
  }
  if (final_round_) return name_regions(late) + " to adopt the last update";
  return fmt::format("{} to offer round {}", name_regions(late), last_closed_ + 1);
}

void Exchange::check_weighting(const OpenRound& round) {
  const std::span<const Region> regions = membership_.regions();
  for (const Region& region : regions) {
    const Offer &first = *round.offers.front().offer, &offer = *round.offers[region.index].offer;
    if (first.samples == 0 || offer.samples == 0) continue;
    if (first.counts_steps != offer.counts_steps) {
      warn_once(
          "some regions give their samples per step and some do not, so their offers are "
          "weighed wrongly: give them in every region");
    } else if (offer.counts_steps && region.rank_count() != regions.front().rank_count()) {
      warn_once(
          "the regions have unequal numbers of ranks but give no sample counts, so their "
          "offers weigh the same: pass `samples_per_step` to attach(), or `samples` to advance()");
    }
  }
}

void Exchange::check_likeness(const OpenRound& round) {
  if (round.mean_square == 0) return;
  rounds_alike_ = round.variance < kAlike * round.mean_square ? rounds_alike_ + 1 : 0;
  if (rounds_alike_ == kRoundsAlike) {
    warn_once(
        "THE REGIONS' DELTAS ARE ALL BUT IDENTICAL, so they seem to train on the same data, "
        "and all but one are wasted: seed each rank with seed(), or split the data with "
        "data_shard()");
  }
}

void Exchange::warn_once(const std::string& text) {
  if (std::ranges::find(warnings_, text) != warnings_.end()) return;
  warnings_.push_back(text);
  effects_.emplace_back(Announce{text, true});
}

}  // namespace farsync::coordinator
