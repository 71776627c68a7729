// The updates that a rank has been sent and has not yet adopted. Their parts come in any order, and
// perhaps twice.
#pragma once

#include <map>
#include <optional>

#include "rounds/rank_events.h"

namespace farsync::rank {

class Inbox {
 public:
  struct Entry {
    std::optional<Update> update;
    Chunks codes;  // A chunk is here, with no bytes, while it is being unpacked.
    std::size_t unpacked = 0;
    Codec codec = Codec::fp32;  // Of its quantised chunks.
  };

  Inbox() = default;
  Inbox(std::shared_ptr<const Layout> layout, int rank, int ranks);

  // The anchor is that of this round, so older updates are of no use.
  void start_after(Round round);

  // Every update up to this one is whole, or has been taken.
  Round arrived() const { return arrived_; }

  // Throws if the chunk is not this rank's. If it is news, it is returned for unpacking.
  std::optional<Unpack> add(const UpdateChunk& message);
  void add(const Unpacked& event);
  void add(const Update& message);

  Entry take(Round round) { return std::move(entries_.extract(round).mapped()); }

 private:
  int fragment_of(Round round) const;
  void advance();

  std::shared_ptr<const Layout> layout_;
  int rank_ = 0, ranks_ = 1;
  std::vector<std::size_t> owned_;  // How many chunks of each fragment.
  std::map<Round, Entry> entries_;
  Round arrived_;
};

}  // namespace farsync::rank
