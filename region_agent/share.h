// A rank's share of the anchor, and the work of a round on real tensors.
//
// The share lives on the tensors' device. On a GPU, `quantise` and `adopt` only enqueue their work,
// and return with an event that a thread beside the trainer's waits for. The other calls that
// return values hold up the host until they have them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "proto/messages.h"
#include "region_agent/ferry.h"
#include "region_agent/holdings.h"
#include "region_agent/mover.h"
#include "rounds/rank_machine.h"

namespace farsync {

// Used on the trainer's thread, but for `stage`.
class Share {
 public:
  struct Options {
    SyncSettings sync;  // Beyond `fragments`, they only say how much memory to have ready.
    int rank = 0, ranks = 1;
    WhileWaiting while_waiting;  // For the device.
  };

  struct Quantised {
    rank::Chunks codes;  // Their bytes are not there until `ready`.
    Event ready;
  };

  struct Digests : Download {
    Digest sum() const;  // Once `ready`.
  };

  // What a rank keeps for each of its chunks, in fp32. There are residuals only with feedback: the
  // next one is that of an offer whose update has not been adopted.
  enum class Store { anchor, residual, next_residual };

  // Collective. Takes the region's weights as the anchor, until it is given another.
  Share(std::vector<HeldTensor> tensors, Collectives& collectives, const Options& options);

  const std::shared_ptr<const Layout>& layout() const { return layout_; }
  Holdings& holdings() { return holdings_; }

  // ---- Collective

  // The layout's tensors, with the digests of the frozen ones.
  Model describe();

  // Hands over this rank's AnchorChunks and FrozenChunks.
  void upload(const std::function<void(Message)>& send);

  // Replaces these chunks of the anchor, and sets all the weights to the anchor.
  void install(const rank::Chunks& values);

  // On the host, `early` is given each chunk's codes as soon as they are made, if it is there. The
  // result has the rest.
  Quantised quantise(const Call& call, const std::function<void(rank::Chunks)>& early = {});

  // Their sum is the digest of this rank's share of the fragment.
  Digests adopt(const rank::Adopt& update);

  // The weights in this rank's chunks as fp32, which holds those of every type exactly.
  rank::Chunks read_weights();
  void write_weights(const rank::Chunks& values);

  // ---- Not collective

  void forget_residuals();

  // Puts a chunk of an update where `adopt` takes it from without waiting. For any thread.
  Payload stage(const Payload& codes) const { return ferry_.stage(codes); }

  Digest digest();

  // Copy to and from the host. Writing takes any of this rank's chunks, and leaves the weights be.
  rank::Chunks read(Store store) const;
  void read(Store store, const std::function<void(std::size_t chunk, const Payload&)>& use) const;
  void write(Store store, const rank::Chunks& values);

 private:
  struct Owned {
    std::span<float> anchor, residual, next_residual;

    std::span<float> in(Store store) const;
  };

  std::vector<Wave> plan(std::span<const Chunk> chunks, Source source) const;
  Memory allocate(std::span<float> Owned::*store);
  void allocate_residuals();
  void capture(Source source);
  void for_each_unsynchronised(const std::function<void(const Chunk&, const Payload&)>& use);
  std::span<float> anchor_of(const Chunk& chunk) const { return owned_.at(chunk.index).anchor; }
  Digests adopt(std::span<const Wave> waves, const Call& call, const rank::Chunks& codes,
                bool keeps_work = false);
  void add_update(std::span<const Wave> waves, Mover::Gathered weights,
                  std::vector<AdoptTask> tasks);
  std::span<Digest> room_for_digests(std::size_t count);

  Collectives& collectives_;
  const int rank_, ranks_;
  const std::shared_ptr<const Layout> layout_;
  Workspace workspace_;
  const std::shared_ptr<const RankKernels> kernels_;
  Holdings holdings_;
  Sharding sharding_;
  Mover mover_{holdings_.tensors(), collectives_, workspace_, *kernels_, rank_, ranks_};
  Ferry ferry_;
  Arena digests_{workspace_.stream(), 0};
  std::vector<std::vector<Wave>> fragments_;
  std::map<std::size_t, Owned> owned_;
  Memory anchor_, residuals_[2], decoded_;
  std::size_t decoded_bytes_ = 0;
};

}  // namespace farsync
