// The host's side of the CUDA kernels: it turns tasks into a table of pieces, and launches a pass.
#include <cstring>

#include "compression/cuda/passes.h"
#include "compression/kernels.h"
#include "compression/task_checks.h"
#include "core/error.h"
#include "device/workspace.h"

namespace farsync {
namespace cuda {
namespace {

// A GPU answers an unaligned access by ending all the process's work on it.
template <class T>
T* aligned(T* data, std::size_t bytes, std::string_view what) {
  if (!is_aligned(data, bytes)) fail("on a GPU, {} must be aligned to {} bytes", what, bytes);
  return data;
}

Weights weights_of(const Buffer& piece) {
  if (piece.count > kMaxPieceValues) {
    fail("on a GPU, a piece has at most {} values, not {}", kMaxPieceValues, piece.count);
  }
  return {aligned(piece.data, size_of(piece.type), "weights"), static_cast<int>(piece.count),
          piece.type};
}

// Null if there are none.
template <class Float>
Float* from_block(std::span<Float> values, std::int64_t block) {
  if (values.empty()) return nullptr;
  return aligned(values.data(), kAlignment, "anchors and residuals") + block * kBlockValues;
}

CodesAt from_block(Codec codec, std::span<const std::byte> bytes, std::int64_t block) {
  if (bytes.empty()) return {};
  auto* const data = const_cast<std::byte*>(aligned(bytes.data(), kAlignment, "codes"));
  const Codes codes(codec, std::span(data, bytes.size()));
  auto* const scales = reinterpret_cast<arithmetic::Scale*>(codes.values(codes.blocks()));
  return {codes.values(block), codes.levels() > 0 ? scales + block : nullptr};
}

// `describe` takes a task, one piece of its weights and that piece's first block in the chunk.
template <class Pass>
std::vector<typename Pass::Piece> pieces_of(const auto& tasks, const auto& describe) {
  std::vector<typename Pass::Piece> pieces;
  pieces.reserve(tasks.size());
  for (const auto& task : tasks) {
    check_task(task);
    std::int64_t block = 0;
    for (const Buffer& piece : task.weights) {
      if (piece.count > 0) pieces.push_back(describe(task, weights_of(piece), block));
      block += blocks_for(piece.count);
    }
  }
  return pieces;
}

class CudaKernels final : public RankKernels {
 public:
  explicit CudaKernels(Workspace& workspace) : workspace_(workspace) {
    for (const void* kernel : {kernel_of<TableProgram<Capture>>(), kernel_of<TableProgram<Offer>>(),
                               kernel_of<TableProgram<Adopt>>(), kernel_of<TableProgram<Mix>>()}) {
      load(workspace.stream(), kernel);
    }
  }

  Completion capture(std::span<const CaptureTask> tasks) const override {
    const auto describe = [](const CaptureTask& task, Weights weights, std::int64_t block) {
      return Capture::Piece{weights, from_block(task.anchor, block)};
    };
    return run(Capture{}, pieces_of<Capture>(tasks, describe));
  }

  Completion offer(std::span<const OfferTask> tasks, float feedback) const override {
    const auto describe = [](const OfferTask& task, Weights weights, std::int64_t block) {
      return Offer::Piece{weights,
                          from_block(task.anchor, block),
                          from_block(task.residual, block),
                          from_block(task.next_residual, block),
                          from_block(task.codec, task.codes, block),
                          task.codec,
                          static_cast<int>(block),
                          rules::plan_for(task.codec, task.rate)};
    };
    return run(Offer{feedback}, pieces_of<Offer>(tasks, describe));
  }

  Completion adopt(std::span<const AdoptTask> tasks, float mix) const override {
    const auto describe = [](const AdoptTask& task, Weights weights, std::int64_t block) {
      return Adopt::Piece{
          weights,    from_block(task.anchor, block), from_block(task.codec, task.codes, block),
          task.codec, task.first_block + block,       task.digest};
    };
    const std::vector<Adopt::Piece> pieces = pieces_of<Adopt>(tasks, describe);
    clear_digests(tasks);
    return run(Adopt{mix}, pieces);
  }

  Completion mix(std::span<const MixTask> tasks, float mix) const override {
    std::vector<Mix::Piece> pieces;
    for (const MixTask& task : tasks) {
      check_task(task);
      if (task.weights.count > 0)
        pieces.push_back({weights_of(task.weights), task.anchor, task.adds});
    }
    return run(Mix{mix}, pieces);
  }

 private:
  // One call for each run of them, and so one in all if they are an array.
  void clear_digests(std::span<const AdoptTask> tasks) const {
    for (std::size_t first = 0, end = 1; first < tasks.size(); first = end++) {
      while (end < tasks.size() && tasks[end].digest == tasks[end - 1].digest + 1) ++end;
      workspace_.backend().zero(workspace_.stream(), tasks[first].digest,
                                (end - first) * sizeof(Digest));
    }
  }

  // The table is the pieces and then their first warps, in one copy.
  template <class Pass>
  Completion run(Pass pass, const std::vector<typename Pass::Piece>& pieces) const {
    if (pieces.empty()) return {};
    const std::size_t piece_bytes = std::span(pieces).size_bytes();
    const auto [table, room] =
        workspace_.pinned().take(piece_bytes + pieces.size() * sizeof(std::int64_t));
    std::memcpy(room.data(), pieces.data(), piece_bytes);
    std::int64_t warps = 0;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      store_at(room.data() + piece_bytes, i, warps);
      warps += warps_for(pieces[i].weights.count);
    }

    tables_.reset();
    std::byte* const on_device = tables_.take(table.size()).data();
    workspace_.upload(on_device, table);
    const TableProgram<Pass> program{pass, reinterpret_cast<Pass::Piece*>(on_device),
                                     reinterpret_cast<std::int64_t*>(on_device + piece_bytes),
                                     static_cast<int>(pieces.size()), warps};
    launch(workspace_.stream(), program, warps);
    return {};
  }

  static constexpr std::size_t kTableBytes = std::size_t{1} << 20;  // For about 3B values.

  Workspace& workspace_;
  mutable Arena tables_{workspace_.stream(), kTableBytes};
};

}  // namespace
}  // namespace cuda

std::shared_ptr<const RankKernels> make_cuda_kernels(Workspace& workspace) {
  return std::make_shared<cuda::CudaKernels>(workspace);
}

}  // namespace farsync
