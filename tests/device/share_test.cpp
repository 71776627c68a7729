// A region's shares on a GPU do all that they do on the host, however the model is spread.
#include "region_agent/share.h"

#include <thread>

#include "tests/compression/chunks.h"
#include "tests/device/gpu.h"
#include "tests/device/threads.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

using Outputs = std::map<std::string, std::string>;

constexpr SyncSettings kSync{.every = 5, .fragments = 5, .feedback = 0.5};

// One rank. Its own offers come back as the updates, so it needs no coordinator.
class Rank {
 public:
  Rank(const Stream& on, Meeting& meeting, int rank)
      : arrays_(on), collectives_(meeting, rank), rank_(rank), ranks_(std::ssize(meeting.posts)) {
    add("replicated", Kind::trained, DType::f32, Split::none);
    add("rows", Kind::trained, DType::bf16, Split::rows);
    add("columns", Kind::trained, DType::f16, Split::columns);
    add("transposed", Kind::averaged, DType::f32, Split::none).strides = {1, kShape[0]};
    add("one rank's", Kind::buffer, DType::f32, Split::last_rank_only);
    add("host's", Kind::buffer, DType::bf16, Split::rows, /*on_host=*/true);
    add("base", Kind::frozen, DType::bf16, Split::columns);
    add("host's base", Kind::frozen, DType::f32, Split::none, /*on_host=*/true);
    add("counter", Kind::local, DType::f32, Split::none, /*on_host=*/true);
  }

  Outputs play() {
    Share share(tensors_, collectives_, {kSync, rank_, ranks_});
    for (const TensorSpec& spec : share.describe().tensors)
      outputs_["model"] += to_hex(spec.digest);
    share.upload([&](const Message& message) {
      const auto* anchor = std::get_if<AnchorChunk>(&message);
      const Payload& payload = anchor ? anchor->payload : std::get<FrozenChunk>(message).payload;
      outputs_["upload"] += text_of(payload.bytes());
    });
    const rank::Chunks first_anchor = share.read(Share::Store::anchor);

    for (int cycle = 0; cycle < 2; ++cycle) run_every_fragment(share);
    const rank::Chunks residual = share.read(Share::Store::residual);
    record("residual", residual);
    record("next residual", share.read(Share::Store::next_residual));

    share.holdings().set_aside();
    share.install({});
    record_weights("w in the anchor");
    share.holdings().put_back();
    record_weights("w put back");

    share.write(Share::Store::next_residual, residual);
    share.install(first_anchor);
    record("next residual, written", share.read(Share::Store::next_residual));
    CHECK(outputs_["next residual, written"] == outputs_["residual"]);
    outputs_["digest"] = to_hex(share.digest());
    record_weights("w installed");

    train();
    share.quantise(call_for(Round{1}, kSync)).ready.wait();
    share.adopt({.call = call_for(Round{1}, kSync), .offered = false}).ready.wait();
    record("residual after a miss", share.read(Share::Store::residual));
    CHECK(outputs_["residual after a miss"] == outputs_["residual"]);
    return outputs_;
  }

 private:
  enum class Split { none, rows, columns, last_rank_only };
  inline static const Shape kShape = {23, 50};

  HeldTensor& add(const std::string& name, Kind kind, DType type, Split split,
                  bool on_host = false) {
    Slice slice{{0, 0}, kShape};
    if (split == Split::rows || split == Split::columns) {
      const int d = split == Split::columns;
      slice.offset[d] = kShape[d] * rank_ / ranks_;
      slice.shape[d] = kShape[d] * (rank_ + 1) / ranks_ - slice.offset[d];
    }
    if (split == Split::last_rank_only && rank_ + 1 < ranks_) slice.shape[0] = 0;
    Arrays& arrays = on_host ? host_ : arrays_;
    Buffer memory = buffer_of(arrays.put(values_for(slice, type)), type);
    memory.stream = arrays.workspace.stream();
    const TensorSpec spec{.name = name,
                          .shape = kShape,
                          .kind = kind,
                          .stored_as = is_synchronised(kind) ? DType::f32 : type};
    return tensors_.emplace_back(HeldTensor{spec, slice, memory, row_major_strides(slice.shape)});
  }

  // New each time, and alike in ranks that hold the same slice.
  Bytes values_for(const Slice& slice, DType type) {
    const std::uint64_t seed = ++draws_ * 10'000 + slice.offset[0] * 100 + slice.offset[1];
    return bytes_of(gaussian(count_of(slice.shape), 1, seed), type);
  }

  // It only enqueues, as a trainer does.
  void train() {
    for (const HeldTensor& tensor : tensors_) {
      if (!is_synchronised(tensor.spec.kind)) continue;
      Workspace& workspace = (tensor.memory.stream.on_host() ? host_ : arrays_).workspace;
      workspace.upload(tensor.memory.data,
                       workspace.pinned().copy_of(values_for(tensor.slice, tensor.memory.type)));
    }
  }

  // Nothing waits between the offers, or between the adoptions, so they must keep out of each
  // other's way.
  void run_every_fragment(Share& share) {
    std::vector<Share::Quantised> offers;
    offers.reserve(kSync.fragments);
    for (int i = 0; i < kSync.fragments; ++i) {
      train();
      offers.push_back(share.quantise(call_for(Round{i + 1}, kSync)));
    }
    train();
    record_weights("w trained");

    for (Share::Quantised& offer : offers) {
      offer.ready.wait();
      record("codes", offer.codes);
      for (auto& [chunk, codes] : offer.codes) codes = share.stage(Payload::copy_of(codes.bytes()));
    }
    std::vector<Share::Digests> adoptions;
    adoptions.reserve(kSync.fragments);
    for (int i = 0; i < kSync.fragments; ++i) {
      adoptions.push_back(share.adopt({.call = call_for(Round{i + 1}, kSync),
                                       .offered = true,
                                       .codes = std::move(offers[i].codes)}));
    }
    record_weights("w adopted");

    Digest total = 0;
    for (const Share::Digests& digests : adoptions) {
      digests.ready.wait();
      outputs_["digests"] += to_hex(digests.sum());
      total += digests.sum();
    }
    CHECK(share.digest() == total);
  }

  void record(const std::string& name, const rank::Chunks& chunks) {
    for (const auto& [chunk, payload] : chunks) outputs_[name] += text_of(payload.bytes());
  }

  void record_weights(const std::string& name) {
    for (const HeldTensor& tensor : tensors_) {
      const std::span memory(static_cast<std::byte*>(tensor.memory.data), tensor.memory.bytes());
      outputs_[name] += text_of((tensor.memory.stream.on_host() ? host_ : arrays_).get(memory));
    }
  }

  Arrays arrays_, host_{{}};
  ThreadCollectives collectives_;
  const int rank_, ranks_;
  std::vector<HeldTensor> tensors_;
  std::uint64_t draws_ = 0;
  Outputs outputs_;
};

std::vector<Outputs> play(const Stream& on, int ranks) {
  Meeting meeting(ranks);
  std::vector<Outputs> outputs(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] { outputs[rank] = Rank(on, meeting, rank).play(); });
  }
  threads.clear();
  return outputs;
}

TEST_CASE("shares on a GPU give the bytes that shares on the host give") {
  for (const int ranks : {1, 3, 8}) {  // With eight, some own no chunk.
    const std::vector<Outputs> outputs = play(the_gpu(), ranks), right = play({}, ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const std::string& adopted = right[rank].at("w adopted");
      CHECK(adopted.ends_with(right[rank].at("w put back")));
      CHECK(!adopted.ends_with(right[rank].at("w in the anchor")));
      for (const auto& each : right[rank]) {
        const bool same = outputs[rank].at(each.first) == each.second;
        CHECK_MESSAGE(same, each.first, " in rank ", rank, " of ", ranks);
      }
    }
  }
}

}  // namespace
}  // namespace farsync::test
