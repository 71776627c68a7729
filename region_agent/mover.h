// Runs the waves of a transfer plan, through a buffer of fixed size. Values that are consecutive in
// memory are sent, received and computed on where they lie. So for a model that every rank holds
// whole, an offer moves nothing, and an adoption moves the anchor once.
//
// The buffer is on the workspace's device, and all the work is enqueued on its stream. Tensors that
// a GPU's rank keeps on the host pass through that buffer too.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compression/kernels.h"
#include "device/workspace.h"
#include "region_agent/collectives/collectives.h"
#include "region_agent/held_tensor.h"
#include "region_agent/transfer_plan.h"

namespace farsync {

class Mover {
 public:
  using AnchorOf = std::function<std::span<float>(const Chunk&)>;
  using Gathered = std::vector<std::pair<const Chunk*, ChunkWeights>>;

  // `tensors` are in the layout's order.
  Mover(std::span<const HeldTensor> tensors, Collectives& collectives, Workspace& workspace,
        const RankKernels& kernels, int rank, int ranks)
      : tensors_(tensors),
        collectives_(collectives),
        workspace_(workspace),
        kernels_(kernels),
        rank_(rank),
        ranks_(ranks) {}

  // Collective. Brings the weights of each owned chunk here, and gives them to `use` in order. It
  // is called once if they all lie here already, and else for each wave that needs the buffer.
  void gather_all(std::span<const Wave> waves, const std::function<void(Gathered)>& use);

  // The weights of each owned chunk where this rank holds a whole piece in one run; else no data.
  Gathered in_place(std::span<const Wave> waves) const;

  // Collective. Sends the anchor to the holders, who mix it into all but the weights in place.
  void spread(const Wave& wave, const AnchorOf& anchor_of, float mix, bool adds = false);

 private:
  std::vector<ChunkWeights> gather(const Wave& wave);
  void exchange(std::vector<Parcel> sends, std::vector<Parcel> receives);
  Buffer take(std::int64_t count, DType type);
  bool is_here(const Window& window) const;
  std::optional<Buffer> direct(const Window& window) const;
  Buffer readable(const Window& window);
  void write_back(const Window& window, const Buffer& packed);
  Window in_tensor(const Transfer& transfer) const;
  Window in_piece(const Transfer& transfer, const Buffer& piece) const;
  std::optional<Buffer> direct(const Transfer& transfer) const;
  std::vector<ChunkWeights> direct_weights(const Wave& wave,
                                           std::span<const Transfer> transfers) const;

  const std::span<const HeldTensor> tensors_;
  Collectives& collectives_;
  Workspace& workspace_;
  const RankKernels& kernels_;
  const int rank_, ranks_;
  Arena arena_{workspace_.stream(), kWaveBytes};  // Up to three waves: out, in, and reordered.
};

}  // namespace farsync
