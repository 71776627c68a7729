// A round before it is closed: each region's offer as its parts come in, and what the round will
// make of them.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rounds/context.h"
#include "rounds/region.h"

namespace farsync::coordinator {

// One region's offer.
struct Assembly {
  Ticket ticket{};  // Of the crew that is making it.
  std::optional<Offer> offer;
  Tally ranks;
  std::vector<bool> arrived;  // These two follow the fragment's chunks.
  std::vector<Payload> codes;
  std::size_t unpacked = 0;
  float size = 0;                    // The largest of its trained values.
  std::optional<std::size_t> unfit;  // A chunk that must not reach the anchor.

  // From then on it counts, even if its senders leave, and no other can take its place.
  bool accepted() const {
    return ranks.complete() && (offer->samples == 0 || unpacked == codes.size());
  }
};

class OpenRound {
 public:
  OpenRound(const Call& call, const Layout& layout)
      : call_(call), layout_(layout), chunks_(layout.fragment(call.fragment)) {}

  const Call& call() const { return call_; }

  // These throw if the sender is at fault. A chunk that is news is returned for unpacking.
  void receive(const Member& member, const Offer& message);
  std::optional<Unpack> receive(const Member& member, const OfferChunk& message);

  // False if it belongs to an offer that has been given up.
  bool take(const Unpacked& event);

  // Null if nothing has come from that region.
  const Assembly* find(int region) const {
    return region < std::ssize(offers_) && offers_[region].ticket != Ticket{} ? &offers_[region]
                                                                              : nullptr;
  }
  const Offer* accepted(int region) const {
    const Assembly* assembly = find(region);
    return assembly != nullptr && assembly->accepted() ? &*assembly->offer : nullptr;
  }

  // Fills in `samples`, `outcomes` and the usual delta, and says what it leaves out.
  void judge(std::deque<Region>& regions, RoundClosed& closed, Context& context) const;

  // Of one chunk, for each region whose offer counts.
  std::vector<Payload> release_codes(std::size_t chunk, const RoundClosed& closed);

  std::optional<Time> grace_ends;  // In elastic mode, once a quorum has offered.

 private:
  Assembly* assembly_of(const Member& member);

  Call call_;
  const Layout& layout_;
  std::span<const Chunk> chunks_;
  std::vector<Assembly> offers_;
};

}  // namespace farsync::coordinator
