#include "region_agent/share.h"

#include <algorithm>

#include "compression/codec.h"
#include "compression/codes.h"
#include "core/error.h"
#include "region_agent/census.h"

namespace farsync {
namespace {

constexpr std::size_t kPinnedForTables = std::size_t{4} << 20;

std::shared_ptr<const Layout> layout_of(std::span<const HeldTensor> tensors, int fragments) {
  std::vector<TensorSpec> specs;
  for (const HeldTensor& tensor : tensors) specs.push_back(tensor.spec);
  return std::make_shared<Layout>(std::move(specs), fragments);
}

std::shared_ptr<const RankKernels> kernels_in(Workspace& workspace) {
  if (!workspace.stream().on_host()) return make_cuda_kernels(workspace);
  return {std::shared_ptr<void>(), &simd_kernels()};
}

// The room that one rank's codes of a round take, with each chunk's aligned.
std::size_t codes_room(const Layout& layout, const Call& call, int rank, int ranks) {
  std::size_t bytes = 0;
  for (const Chunk& chunk : layout.fragment(call.fragment)) {
    if (chunk.owner(ranks) != rank) continue;
    bytes += aligned_size(codes_size(call.codec_for(chunk.kind), chunk.blocks));
  }
  return bytes;
}

std::size_t largest_codes_room(const Layout& layout, const Share::Options& options) {
  std::size_t bytes = 0;
  for (Call call{.sync = options.sync}; call.fragment < layout.fragment_count(); ++call.fragment) {
    for (const Codec codec : {options.sync.codec, options.sync.update_codec()}) {
      call.sync.codec = codec;
      bytes = std::max(bytes, codes_room(layout, call, options.rank, options.ranks));
    }
  }
  return bytes;
}

}  // namespace

Digest Share::Digests::sum() const {
  Digest total = 0;
  for (std::size_t i = 0; i < bytes.size() / sizeof(Digest); ++i) {
    total += load_at<Digest>(bytes.bytes().data(), i);
  }
  return total;
}

std::span<float> Share::Owned::in(Store store) const {
  if (store == Store::anchor) return anchor;
  return store == Store::residual ? residual : next_residual;
}

Share::Share(std::vector<HeldTensor> tensors, Collectives& collectives, const Options& options)
    : collectives_(collectives),
      rank_(options.rank),
      ranks_(options.ranks),
      layout_(layout_of(tensors, options.sync.fragments)),
      workspace_(device_of(tensors), options.while_waiting),
      kernels_(kernels_in(workspace_)),
      holdings_(std::move(tensors), workspace_),
      ferry_(workspace_, largest_codes_room(*layout_, options)) {
  // Each open round has its codes on the host, and the last to close may have too.
  const SyncSettings& sync = options.sync;
  const std::size_t rounds = sync.overlap * sync.fragments / sync.every + 2;
  workspace_.pinned().reserve(rounds * largest_codes_room(*layout_, options) + kPinnedForTables);
  anchor_ = allocate(&Owned::anchor);
  if (sync.offer_feedback() != 0) allocate_residuals();

  holdings_.borrow([&] {
    sharding_ = take_census(holdings_.tensors(), workspace_, collectives, rank_, ranks_);
    capture(Source::first);
  });
  for (int i = 0; i < sync.fragments; ++i)
    fragments_.push_back(plan(layout_->fragment(i), Source::nearest));
}

std::vector<Wave> Share::plan(std::span<const Chunk> chunks, Source source) const {
  return plan_transfers(*layout_, chunks, sharding_, rank_, ranks_, source);
}

// One piece of memory for all the owned chunks, full of zeros.
Memory Share::allocate(std::span<float> Owned::*store) {
  const std::vector<std::size_t> chunks = owned_by(layout_->synchronised(), rank_, ranks_);
  std::size_t values = 0;
  for (const std::size_t chunk : chunks) values += layout_->chunks()[chunk].padded_values();
  Memory memory = workspace_.backend().allocate(workspace_.stream(), values * sizeof(float));
  workspace_.backend().zero(workspace_.stream(), memory.get(), values * sizeof(float));

  auto* next = reinterpret_cast<float*>(memory.get());
  for (const std::size_t chunk : chunks) {
    owned_[chunk].*store = {next, layout_->chunks()[chunk].padded_values()};
    next += layout_->chunks()[chunk].padded_values();
  }
  return memory;
}

void Share::allocate_residuals() {
  if (!residuals_[0]) residuals_[0] = allocate(&Owned::residual);
  if (!residuals_[1]) residuals_[1] = allocate(&Owned::next_residual);
}

void Share::capture(Source source) {
  mover_.gather_all(plan(layout_->synchronised(), source), [this](Mover::Gathered gathered) {
    std::vector<CaptureTask> tasks;
    for (auto& each : gathered) tasks.push_back({std::move(each.second), anchor_of(*each.first)});
    kernels_->capture(tasks).wait();
  });
}

// `use` gets each owned chunk on the host, as it is stored.
void Share::for_each_unsynchronised(const std::function<void(const Chunk&, const Payload&)>& use) {
  const auto fetch = [&](const Mover::Gathered& gathered) {
    for (const auto& [chunk, weights] : gathered) {
      auto [payload, room] = Payload::allocate(layout_->stored_bytes(*chunk));
      for (const Buffer& piece : weights) {
        workspace_.copy_now(room.data(), piece.data, piece.bytes());
        room = room.subspan(piece.bytes());
      }
      use(*chunk, payload);
    }
  };
  holdings_.borrow(
      [&] { mover_.gather_all(plan(layout_->unsynchronised(), Source::nearest), fetch); });
}

Model Share::describe() {
  std::vector<Digest> digests(layout_->tensors().size());
  for_each_unsynchronised([&](const Chunk& chunk, const Payload& stored) {
    if (chunk.kind != Kind::frozen) return;
    auto* next = const_cast<std::byte*>(stored.bytes().data());
    for (const Piece& piece : chunk.pieces) {
      const Buffer values{next, piece.count, layout_->tensors()[piece.tensor].stored_as};
      digests[piece.tensor] += digest_bytes(values, piece.begin);
      next += values.bytes();
    }
  });
  const Buffer parts{digests.data(), std::ssize(digests), DType::i64};
  collectives_.all_reduce(parts, Reduction::sum, Timing::blocking).wait();

  Model model{{layout_->tensors().begin(), layout_->tensors().end()}};
  for (std::size_t i = 0; i < digests.size(); ++i) model.tensors[i].digest = digests[i];
  return model;
}

void Share::upload(const std::function<void(Message)>& send) {
  if (workspace_.stream().on_host()) {
    // No copy is needed: the anchor cannot change before the coordinator has all of it.
    for (const auto& [index, owned] : owned_) {
      send(AnchorChunk{index, {anchor_, std::as_bytes(owned.anchor)}});
    }
  } else {
    for (const auto& [index, values] : read(Store::anchor)) send(AnchorChunk{index, values});
  }
  for_each_unsynchronised([&](const Chunk& chunk, const Payload& stored) {
    send(FrozenChunk{chunk.index, stored});
  });
}

void Share::install(const rank::Chunks& values) {
  write(Store::anchor, values);
  for (const std::vector<Wave>& waves : fragments_) adopt(waves, {.sync = {.mix = 0}}, {});
}

rank::Chunks Share::read(Store store) const {
  rank::Chunks chunks;
  read(store, [&](std::size_t chunk, const Payload& values) { chunks[chunk] = values; });
  return chunks;
}

void Share::read(Store store, const std::function<void(std::size_t, const Payload&)>& use) const {
  for (const auto& [index, owned] : owned_) {
    const std::span<float> values = owned.in(store);
    if (values.empty()) continue;
    const auto [payload, room] = Payload::allocate(values.size_bytes());
    workspace_.copy_now(room.data(), values.data(), room.size());
    use(index, payload);
  }
}

void Share::write(Store store, const rank::Chunks& values) {
  const char* const what = store == Store::anchor ? "anchor" : "residual";
  for (const auto& [index, payload] : values) {
    if (!owned_.contains(index)) fail("chunk {} of the {} is not rank {}'s", index, what, rank_);
    if (const std::size_t size = owned_.at(index).anchor.size_bytes(); payload.size() != size) {
      fail("chunk {} of the {} arrived with {} bytes and should have {}", index, what,
           payload.size(), size);
    }
  }
  if (store != Store::anchor && !values.empty()) allocate_residuals();
  for (const auto& [index, payload] : values) {
    workspace_.copy_now(owned_.at(index).in(store).data(), payload.bytes().data(), payload.size());
  }
}

// These two borrow the anchor's memory, so that a save needs none more on the device.
rank::Chunks Share::read_weights() {
  const rank::Chunks anchor = read(Store::anchor);
  holdings_.borrow([this] { capture(Source::nearest); });
  rank::Chunks weights = read(Store::anchor);
  write(Store::anchor, anchor);
  return weights;
}

void Share::write_weights(const rank::Chunks& values) {
  const rank::Chunks anchor = read(Store::anchor);
  install(values);
  write(Store::anchor, anchor);
}

void Share::forget_residuals() {
  for (const auto& [index, owned] : owned_) {
    if (owned.residual.empty()) return;
    workspace_.backend().zero(workspace_.stream(), owned.residual.data(),
                              owned.residual.size_bytes());
  }
}

Share::Quantised Share::quantise(const Call& call, const std::function<void(rank::Chunks)>& early) {
  if (call.sync.offer_feedback() != 0) allocate_residuals();
  const auto size_for = [&](const Chunk& chunk) {
    return codes_size(call.codec_for(chunk.kind), chunk.blocks);
  };
  std::map<std::size_t, std::size_t> offsets;  // Of each chunk's codes.
  std::size_t used = 0;
  const auto offer = [&](Mover::Gathered& gathered, std::span<std::byte> room) {
    std::vector<OfferTask> tasks;
    for (auto& [chunk, weights] : gathered) {
      const Owned& owned = owned_.at(chunk->index);
      offsets[chunk->index] = used;
      tasks.push_back({call.codec_for(chunk->kind), std::move(weights), owned.anchor,
                       owned.residual, owned.next_residual, room.subspan(used, size_for(*chunk)),
                       call.sync.rate});
      used += aligned_size(size_for(*chunk));
    }
    kernels_->offer(tasks, static_cast<float>(call.sync.offer_feedback())).wait();
  };

  if (early && workspace_.stream().on_host()) {
    const auto offer_each = [&](Mover::Gathered gathered) {
      for (auto& each : gathered) {
        const auto [codes, room] = workspace_.pinned().take(size_for(*each.first));
        Mover::Gathered one{std::move(each)};
        used = 0;
        offer(one, room);
        early({{one.front().first->index, codes}});
      }
    };
    holdings_.borrow([&] { mover_.gather_all(fragments_[call.fragment], offer_each); });
    return {};
  }

  const Download all =
      ferry_.send(codes_room(*layout_, call, rank_, ranks_), [&](std::span<std::byte> room) {
        holdings_.borrow([&] {
          mover_.gather_all(fragments_[call.fragment],
                            [&](Mover::Gathered gathered) { offer(gathered, room); });
        });
      });
  Quantised result{.ready = all.ready};
  for (const auto& [index, offset] : offsets) {
    result.codes[index] = all.bytes.after(offset).first(size_for(layout_->chunks()[index]));
  }
  return result;
}

Share::Digests Share::adopt(const rank::Adopt& update) {
  if (update.offered) {
    for (const std::size_t chunk :
         owned_by(layout_->fragment(update.call.fragment), rank_, ranks_)) {
      std::swap(owned_.at(chunk).residual, owned_.at(chunk).next_residual);
    }
  }
  return adopt(fragments_[update.call.fragment], update.call, update.codes, update.keeps_work);
}

// It is as large as it will ever need to be from the first call on.
std::span<Digest> Share::room_for_digests(std::size_t count) {
  digests_.reset();
  return {reinterpret_cast<Digest*>(digests_.take(owned_.size() * sizeof(Digest)).data()), count};
}

Share::Digests Share::adopt(std::span<const Wave> waves, const Call& call,
                            const rank::Chunks& codes, bool keeps_work) {
  Mover::Gathered owned = mover_.in_place(waves);
  const std::span<Digest> digests = room_for_digests(owned.size());
  std::vector<Payload> updates;
  for (const auto& [chunk, weights] : owned) {
    updates.push_back(codes.empty() ? Payload{} : codes.at(chunk->index));
  }

  ferry_.bring(std::move(updates), [&](const Ferry::Parts& parts) {
    std::vector<AdoptTask> tasks;
    for (auto& [chunk, weights] : owned) {
      const std::size_t i = tasks.size();
      tasks.push_back({call.update_codec_for(chunk->kind), parts[i], anchor_of(*chunk),
                       chunk->first_block, weights, digests.data() + i});
    }
    if (keeps_work) return add_update(waves, std::move(owned), std::move(tasks));
    const auto mix = static_cast<float>(call.sync.mix);
    const Mover::AnchorOf anchor = [this](const Chunk& chunk) { return anchor_of(chunk); };
    holdings_.borrow([&] {
      kernels_->adopt(tasks, mix).wait();
      for (const Wave& wave : waves) mover_.spread(wave, anchor, mix);
    });
  });
  return {workspace_.download(std::as_bytes(digests), workspace_.stream())};
}

// w = w + decode(v). The update is decoded by adopting it into an anchor of zeros, and then takes
// the anchor's way to the holders. Its memory is taken when it is first needed.
void Share::add_update(std::span<const Wave> waves, Mover::Gathered weights,
                       std::vector<AdoptTask> tasks) {
  std::size_t bytes = 0;
  for (AdoptTask& task : tasks) {
    bytes += task.anchor.size_bytes();
    for (Buffer& piece : task.weights) piece.data = nullptr;
  }
  if (bytes > decoded_bytes_) {
    decoded_ = workspace_.backend().allocate(workspace_.stream(), decoded_bytes_ = bytes);
  }
  workspace_.backend().zero(workspace_.stream(), decoded_.get(), bytes);

  std::vector<AdoptTask> decodings = tasks;
  std::map<std::size_t, std::span<float>> decoded;
  std::vector<MixTask> in_place;
  auto* next = reinterpret_cast<float*>(decoded_.get());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const auto& [chunk, pieces] = weights[i];
    decoded[chunk->index] = decodings[i].anchor = {next, chunk->padded_values()};
    for (std::size_t j = 0; j < pieces.size(); ++j) {
      if (pieces[j].data != nullptr)
        in_place.push_back({pieces[j], next + chunk->pieces[j].offset, true});
    }
    next += chunk->padded_values();
  }
  const Mover::AnchorOf update = [&](const Chunk& chunk) { return decoded.at(chunk.index); };
  holdings_.borrow([&] {
    kernels_->adopt(decodings, 0).wait();
    kernels_->adopt(tasks, 0).wait();  // Second, so that its digests stand.
    kernels_->mix(in_place, 0).wait();
    for (const Wave& wave : waves) mover_.spread(wave, update, 0, true);
  });
}

// An adoption of no update into no weights leaves only the digest.
Digest Share::digest() {
  const std::span<Digest> digests = room_for_digests(owned_.size());
  std::vector<AdoptTask> tasks;
  tasks.reserve(owned_.size());
  for (const auto& [index, owned] : owned_) {
    tasks.push_back({.anchor = owned.anchor,
                     .first_block = layout_->chunks()[index].first_block,
                     .weights = {{nullptr, std::ssize(owned.anchor)}},
                     .digest = digests.data() + tasks.size()});
  }
  kernels_->adopt(tasks, 0).wait();
  const Digests parts{workspace_.download(std::as_bytes(digests), workspace_.stream())};
  workspace_.wait();
  return parts.sum();
}

}  // namespace farsync
