#include "rounds/admission.h"

#include <algorithm>

#include "core/error.h"

namespace farsync::coordinator {

void Admission::receive(const Member& member, Model& message) {
  Region& region = member.region;
  if (member.rank != 0 || region.model || region.model_matches) fail("it sent a model out of turn");
  region.model = std::move(message);
  review();
}

void Admission::receive(const Member& member, const Join& message) {
  if (!member.region.joined.mark(member.rank)) fail("it joined twice");
  member.region.digests[member.rank] = message.owned_digest;
  if (member.region.joined.complete()) review();
}

void Admission::review() {
  Region& first = membership_.regions().front();
  if (!layout_ && first.model && first.joined.complete()) found(first);
  if (!layout_) return;

  for (Region& region : membership_.regions()) {
    if (const std::optional<Model> model = std::exchange(region.model, {})) {
      const std::optional<std::string> difference =
          first_difference(model->tensors, "region " + region.name, layout_->tensors(), "the run");
      region.model_matches = !difference;
      if (difference) {
        membership_.drop(region, *difference);
        effects_.emplace_back(Announce{"refused a model: " + *difference, true});
      }
    }
    if (stored_ && region.model_matches && region.joined.complete() && !region.admitted) {
      admit(region);
    }
  }
}

void Admission::found(Region& first) {
  layout_ = std::make_shared<Layout>(first.model->tensors, fragments_);
  digests_ = Digests(layout_->synchronised().size());
  arrived_.resize(layout_->chunks().size());
  effects_.emplace_back(Prepare{layout_});
  effects_.emplace_back(Store{Manifest{*first.model, fragments_}});
  membership_.send_to_ranks(first, Upload{});
  store_if_whole();
}

void Admission::claim(const Member& member, std::span<const Chunk> chunks, std::size_t chunk) {
  if (member.region.index != 0 || !contains(chunks, chunk) || arrived_[chunk] ||
      layout_->chunks()[chunk].owner(member.region.rank_count()) != member.rank) {
    fail("it sent chunk {} of the first anchor, which was not its to send", chunk);
  }
  arrived_[chunk] = true;
}

void Admission::receive(const Member& member, const AnchorChunk& message) {
  claim(member, layout_ ? layout_->synchronised() : std::span<const Chunk>{}, message.chunk);
  effects_.emplace_back(Store{message});
  effects_.emplace_back(Load{message});
}

void Admission::receive(const Member& member, const FrozenChunk& message) {
  claim(member, layout_ ? layout_->unsynchronised() : std::span<const Chunk>{}, message.chunk);
  const std::size_t expected = layout_->stored_bytes(layout_->chunks()[message.chunk]);
  if (message.payload.size() != expected) {
    fail("its chunk {} has {} bytes and should have {}", message.chunk, message.payload.size(),
         expected);
  }
  effects_.emplace_back(Store{message});
  ++chunks_in_;
  store_if_whole();
}

void Admission::on(const Loaded& event) {
  if (!event.finite) {
    fail("region {} starts with NaN or infinity in {}", membership_.regions().front().name,
         layout_->describe(event.chunk));
  }
  digests_.set(event.chunk, event.digest);
  ++chunks_in_;
  store_if_whole();
}

void Admission::store_if_whole() {
  if (chunks_in_ < arrived_.size()) return;
  effects_.emplace_back(Store{RoundMerged{Round{0}, digests_.whole()}});
  effects_.emplace_back(Sync{Round{0}});
}

void Admission::on(const Stored& /*event*/) {
  stored_ = true;
  effects_.emplace_back(Publish{});
  review();
}

void Admission::admit(Region& region) {
  region.admitted = true;
  const int ranks = region.rank_count();
  const std::vector<Digest> shares = digests_.by_owner(layout_->synchronised(), ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const bool download = region.digests[rank] != shares[rank];
    effects_.emplace_back(Send{region.ranks[rank], Admit{download, shares[rank]}});
    if (download) {
      effects_.emplace_back(
          SendAnchor{region.ranks[rank], owned_by(layout_->synchronised(), rank, ranks)});
    }
  }
}

void Admission::receive(const Member& member, const Ready& /*message*/) {
  Region& region = member.region;
  if (!region.admitted || !region.ready.mark(member.rank)) fail("it was ready out of turn");
  if (region.ready.complete()) {
    effects_.emplace_back(
        Announce{fmt::format("region {} has joined with {} rank{}", region.name,
                             region.rank_count(), region.rank_count() == 1 ? "" : "s")});
  }
}

bool Admission::everyone_ready() const {
  return std::ranges::all_of(membership_.regions(),
                             [](const Region& region) { return region.ready.complete(); });
}

std::string Admission::waiting_for() const {
  std::vector<std::string> absent, downloading;
  for (const Region& region : membership_.regions()) {
    if (region.ranks.empty()) {
      absent.push_back(region.name);
    } else if (!region.joined.complete()) {
      const Tally& tally = region.met.complete() ? region.joined : region.met;
      absent.push_back(fmt::format("{} ({})", region.name, tally.missing()));
    } else if (!region.ready.complete()) {
      downloading.push_back(region.name);
    }
  }
  if (!absent.empty()) return name_regions(absent) + " to join";
  if (!stored_)
    return fmt::format("the first anchor from region {}", membership_.regions()[0].name);
  return name_regions(downloading) + " to take the first anchor";
}

}  // namespace farsync::coordinator
