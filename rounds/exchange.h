// The rounds of a run in lockstep mode. Each is assembled from the ranks' parts, closed once every
// region's offer is whole, stored, and only then merged and sent. Up to P are open at once, and
// they pass through each of those stages in order.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rounds/digests.h"
#include "rounds/membership.h"

namespace farsync::coordinator {

class Exchange {
 public:
  Exchange(const RunFile& run, const Layout& layout, Digests digests, Membership& membership,
           Effects& effects)
      : run_(run),
        layout_(layout),
        digests_(std::move(digests)),
        membership_(membership),
        effects_(effects) {}

  // These throw if the sender is at fault.
  void receive(const Member& member, const Offer& message);
  void receive(const Member& member, const OfferChunk& message);
  void receive(const Member& member, const Finish& message);

  void on(const Unpacked& event);
  void on(const Stored& event);
  void on(const Merged& event);

  Round last_stored() const { return last_stored_; }
  Step last_step() const { return last_step_; }
  Digest digest() const { return digest_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  bool everyone_finished() const;
  std::string waiting_for() const;

 private:
  // One region's offer, as its parts come in.
  struct Assembly {
    std::optional<Offer> offer;
    Tally ranks;
    std::vector<bool> arrived;  // These two follow the fragment's chunks.
    std::vector<Payload> codes;
    std::size_t unpacked = 0;

    bool whole() const {
      return ranks.complete() && (offer->samples == 0 || unpacked == codes.size());
    }
  };

  struct OpenRound {
    Call call;
    std::span<const Chunk> chunks;
    std::vector<Assembly> offers;
    std::shared_ptr<const RoundClosed> closed;
    bool empty = true;
    std::size_t merging = 0;
    double variance = 0, mean_square = 0;
  };

  OpenRound& open(Round round);
  void close_whole_rounds();
  void merge_stored_rounds();
  void complete_oldest();
  void check_weighting(const OpenRound& round);
  void check_likeness(const OpenRound& round);
  void warn_once(const std::string& text);

  const RunFile& run_;
  const Layout& layout_;
  Digests digests_;
  Membership& membership_;
  Effects& effects_;

  std::deque<OpenRound> open_;  // From the round after `last_merged_` on.
  Round last_closed_, last_stored_, last_merged_;
  Step last_step_;  // Of `last_closed_`.
  std::optional<Round> final_round_;
  Digest digest_ = digests_.whole();  // As of `last_merged_`.
  int rounds_alike_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace farsync::coordinator
