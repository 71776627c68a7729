#include "rounds/founding.h"

#include <algorithm>

#include "core/error.h"

namespace farsync::coordinator {

void Founding::review() {
  if (result_) return;
  if (upload_ && (!upload_->from.crew || upload_->from.crew->ticket != upload_->ticket)) {
    upload_.reset();
  }
  if (upload_) return;
  if (Region* region = choose()) begin(*region);
}

Region* Founding::choose() {
  std::deque<Region>& regions = membership_.regions();
  if (!recovering() && has_joined(regions.front())) return &regions.front();

  Region* best = nullptr;
  int joined = 0;
  for (Region& region : regions) {
    if (!has_joined(region)) continue;
    ++joined;
    const HeldAnchor& holding = region.crew->holding;
    if (recovering() && holding.run == RunId{}) continue;
    if (best == nullptr || holding.round > best->crew->holding.round) best = &region;
  }
  const bool everyone = joined == std::ssize(regions);
  if (everyone && best == nullptr) {
    fail("cannot recover the run: no region holds an anchor, in memory or in its `state_dir`");
  }
  const bool enough = joined >= context_.run.sync.quorum;
  return everyone || (enough && context_.passed(context_.started + kGathering)) ? best : nullptr;
}

void Founding::begin(Region& region) {
  const Crew& crew = *region.crew;
  const RunFile& run = context_.run;
  Era era{.tuning = tuning_of(run.sync, run.outer)};
  if (recovering()) {
    era.after = round_after_break(crew.holding.round, run.sync);
    era.from = crew.holding.step;
    context_.announce(
        fmt::format("recovering the anchor of step {} from region {}", era.from, region.name));
  }
  const auto layout = std::make_shared<Layout>(crew.model->tensors, run.sync.fragments);
  const Course course{recovering() ? crew.holding.run : id_, Schedule::starting(era), era.tuning};
  upload_.emplace(
      Upload{region,
             crew.ticket,
             {layout, era.after, era.from, course, Digests(layout->synchronised().size())},
             std::vector<bool>(layout->chunks().size())});
  context_.emit(Prepare{layout});
  context_.emit(Store{Manifest{*crew.model, run.sync.fragments}});
  membership_.send(crew, farsync::Upload{});
  if (layout->chunks().empty()) count_chunk();
}

// False if the chunk has come before.
bool Founding::claim(const Member& member, std::size_t chunk, bool synchronised) {
  const Layout* layout = upload_ ? upload_->history.layout.get() : nullptr;
  if (layout == nullptr || member.crew.ticket != upload_->ticket ||
      !contains(synchronised ? layout->synchronised() : layout->unsynchronised(), chunk) ||
      layout->chunks()[chunk].owner(member.crew.ranks()) != member.rank) {
    fail("it sent chunk {} of the first anchor, which was not its to send", chunk);
  }
  if (upload_->arrived[chunk]) return false;
  upload_->arrived[chunk] = true;
  return true;
}

void Founding::receive(const Member& member, const AnchorChunk& message) {
  if (claim(member, message.chunk, true)) context_.emit(Load{message, upload_->ticket});
}

void Founding::receive(const Member& member, const FrozenChunk& message) {
  if (!claim(member, message.chunk, false)) return;
  const Layout& layout = *upload_->history.layout;
  const std::size_t expected = layout.stored_bytes(layout.chunks()[message.chunk]);
  if (message.payload.size() != expected) {
    fail("its chunk {} has {} bytes and should have {}", message.chunk, message.payload.size(),
         expected);
  }
  context_.emit(Store{message});
  count_chunk();
}

void Founding::on(const Loaded& event) {
  if (!upload_ || event.ticket != upload_->ticket) return;
  if (!event.finite) {
    fail("region {} starts with NaN or infinity in {}", upload_->from.name,
         upload_->history.layout->describe(event.chunk));
  }
  upload_->history.digests.set(event.chunk, event.digest);
  count_chunk();
}

void Founding::count_chunk() {
  if (++upload_->taken < upload_->arrived.size()) return;
  result_ = std::make_shared<History>(upload_->history);
  context_.emit(TakeSnapshot{result_});
}

std::optional<std::string> Founding::waiting_for() const {
  if (result_) return "the disk to store the first anchor";
  if (upload_) return "the first anchor from region " + upload_->from.name;
  return std::nullopt;
}

}  // namespace farsync::coordinator
