#include "rounds/inbox.h"

namespace farsync::rank {

Inbox::Inbox(std::shared_ptr<const Layout> layout, int rank, int ranks)
    : layout_(std::move(layout)), rank_(rank), ranks_(ranks) {
  for (int i = 0; i < layout_->fragment_count(); ++i) {
    owned_.push_back(owned_by(layout_->fragment(i), rank, ranks).size());
  }
}

int Inbox::fragment_of(Round round) const {
  return static_cast<int>((round.number - 1) % layout_->fragment_count());
}

void Inbox::start_after(Round round) {
  entries_.erase(entries_.begin(), entries_.upper_bound(round));
  arrived_ = round;
  advance();
}

std::optional<Unpack> Inbox::add(const UpdateChunk& message) {
  if (message.round <= arrived_) return std::nullopt;
  if (!layout_ || !contains(layout_->fragment(fragment_of(message.round)), message.chunk) ||
      layout_->chunks()[message.chunk].owner(ranks_) != rank_) {
    fail("the coordinator broke the protocol: it sent a chunk that this rank does not own");
  }
  Entry& entry = entries_[message.round];
  if (!entry.codes.try_emplace(message.chunk).second) return std::nullopt;
  const Chunk& chunk = layout_->chunks()[message.chunk];
  if (chunk.kind != Kind::buffer) entry.codec = message.codec;
  return Unpack{message.round, chunk.index, message.codec, chunk.blocks, message.payload};
}

void Inbox::add(const Unpacked& event) {
  const auto entry = entries_.find(event.round);
  if (entry == entries_.end()) return;
  const auto codes = entry->second.codes.find(event.chunk);
  if (codes == entry->second.codes.end() || !codes->second.empty()) return;
  codes->second = event.codes;
  ++entry->second.unpacked;
  advance();
}

void Inbox::add(const Update& message) {
  if (!layout_) fail("the coordinator broke the protocol: it sent an update too soon");
  if (message.round <= arrived_) return;
  entries_[message.round].update = message;
  advance();
}

void Inbox::advance() {
  for (auto next = entries_.find(arrived_ + 1); next != entries_.end(); ++next) {
    const auto& [round, entry] = *next;
    if (round != arrived_ + 1 || !entry.update ||
        entry.unpacked != (entry.update->empty ? 0 : owned_[fragment_of(round)])) {
      return;
    }
    arrived_ = round;
  }
}

}  // namespace farsync::rank
