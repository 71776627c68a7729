#include "rounds/open_round.h"

#include <algorithm>

#include "core/error.h"
#include "rounds/outliers.h"

namespace farsync::coordinator {

// Null if the region's offer has been accepted already. Parts left by earlier ranks are forgotten.
Assembly* OpenRound::assembly_of(const Member& member) {
  const std::size_t region = member.region.index();
  if (region >= offers_.size()) offers_.resize(region + 1);
  Assembly& assembly = offers_[region];
  if (assembly.accepted()) return nullptr;
  if (assembly.ticket != member.crew.ticket) {
    assembly = {member.crew.ticket, std::nullopt, Tally(member.crew.ranks()),
                std::vector<bool>(chunks_.size()), std::vector<Payload>(chunks_.size())};
  }
  return &assembly;
}

void OpenRound::receive(const Member& member, const Offer& message) {
  Assembly* assembly = assembly_of(member);
  if (assembly == nullptr) return;
  if (!assembly->offer) assembly->offer = message;
  if (const Offer& first = *assembly->offer; message != first) {
    fail(
        "in round {} it is at step {} with {} samples, and another rank is at step {} with {}: all "
        "the ranks of a region must make the same steps, and give the whole region's batch size",
        message.round, message.step, message.samples, first.step, first.samples);
  }
  assembly->ranks.mark(member.rank);
}

std::optional<Unpack> OpenRound::receive(const Member& member, const OfferChunk& message) {
  if (!contains(chunks_, message.chunk) ||
      layout_.chunks()[message.chunk].owner(member.crew.ranks()) != member.rank) {
    fail("it offered chunk {} in round {}, which was not its to offer", message.chunk,
         message.round);
  }
  Assembly* assembly = assembly_of(member);
  if (assembly == nullptr) return std::nullopt;
  auto arrived = assembly->arrived[message.chunk - chunks_.front().index];
  if (arrived) return std::nullopt;
  arrived = true;
  return Unpack{{message.round, member.region.index(), message.chunk, message.payload},
                call_.codec_for(layout_.chunks()[message.chunk].kind),
                assembly->ticket};
}

bool OpenRound::take(const Unpacked& event) {
  Assembly& assembly = offers_[event.offer.region];
  if (assembly.ticket != event.ticket) return false;
  const std::size_t chunk = event.offer.chunk;
  if (!(event.largest < kLargestDelta)) {
    assembly.unfit = std::min(chunk, assembly.unfit.value_or(chunk));
  } else if (layout_.chunks()[chunk].kind == Kind::trained) {
    assembly.size = std::max(assembly.size, event.largest);
  }
  assembly.codes[chunk - chunks_.front().index] = event.codes;
  ++assembly.unpacked;
  return true;
}

void OpenRound::judge(std::deque<Region>& regions, RoundClosed& closed, Context& context) const {
  closed.samples.assign(regions.size(), 0);
  closed.outcomes.assign(regions.size(), Outcome::missed);
  const auto reset = [&](const Region& region, const std::string& cause) {
    closed.outcomes[region.index()] = Outcome::reset;
    context.warn(fmt::format("region {} goes back to the anchor: its offer for round {} {}",
                             region.name, call_.round, cause));
  };

  std::vector<const Region*> candidates;
  std::vector<float> sizes;
  for (const Region& region : regions) {
    const Offer* offer = accepted(region.index());
    if (offer == nullptr) continue;
    if (offer->samples > 0 && offer->adopted < region.last_reset)
      continue;  // The same bad weights.
    const Assembly& assembly = offers_[region.index()];
    closed.outcomes[region.index()] = Outcome::counted;
    if (assembly.unfit) {
      reset(region, "has NaN, infinity or a huge value in " + layout_.describe(*assembly.unfit));
    } else if (offer->samples > 0) {
      candidates.push_back(&region);
      sizes.push_back(assembly.size);
    }
  }

  float& usual = closed.course.usual_delta;
  float largest = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const int region = candidates[i]->index();
    if (const float excess = excess_of(sizes, i, usual); excess > kOutlierFactor) {
      reset(*candidates[i],
            fmt::format("is {:.3g} times the size of the others' and of recent ones", excess));
    } else {
      closed.samples[region] = accepted(region)->samples;
      largest = std::max(largest, sizes[i]);
    }
  }
  usual = next_usual(usual, largest, call_.sync.fragments);
}

std::vector<Payload> OpenRound::release_codes(std::size_t chunk, const RoundClosed& closed) {
  std::vector<Payload> codes(closed.samples.size());
  for (std::size_t region = 0; region < codes.size(); ++region) {
    if (closed.samples[region] == 0) continue;
    codes[region] = std::exchange(offers_[region].codes[chunk - chunks_.front().index], {});
  }
  return codes;
}

}  // namespace farsync::coordinator
