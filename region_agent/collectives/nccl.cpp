#include "region_agent/collectives/nccl.h"

#include <algorithm>

#include "region_agent/collectives/algorithms.h"
#include "region_agent/collectives/arguments.h"
#include "region_agent/collectives/gpu_queue.h"
#include "region_agent/collectives/nccl_calls.h"
#include "region_agent/collectives/ucx_collectives.h"

namespace farsync {
namespace collectives {
namespace {

// The streams of an operation's buffers on a GPU. An empty buffer may be anywhere.
std::vector<Stream> streams_of(std::span<const Buffer> buffers) {
  std::vector<Stream> streams;
  bool uses_host = false;
  for (const Buffer& buffer : buffers) {
    uses_host |= buffer.stream.on_host() && buffer.count > 0;
    if (!buffer.stream.on_host() && std::ranges::count(streams, buffer.stream) == 0) {
      streams.push_back(buffer.stream);
    }
  }
  if (uses_host && !streams.empty()) {
    refuse("one operation has buffers on the CPU and on {}", name_of(streams.front()));
  }
  return streams;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(const Options& options, const Backend& (*backends)(const Stream&))
      : options_(options), backends_(backends), host_(options) {}

  ~NcclCollectives() override {
    if (gpu_) gpu_->stop();
  }

  Completion all_reduce(Buffer values, Reduction reduction, Timing timing) override {
    if (values.stream.on_host()) return host_.all_reduce(values, reduction, timing);
    check_buffer(values);
    check_nccl_reduction(values.type, reduction);
    return submit({Collective::all_reduce, values.type, reduction, 0, values.count}, {values},
                  [&](Communicator& on) { calls_.all_reduce(on, values, reduction); });
  }

  Completion reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                            Timing timing) override {
    if (streams_of({{values, share}}).empty()) {
      return host_.reduce_scatter(values, share, reduction, timing);
    }
    check_share(values, share, options_.rank, options_.ranks);
    check_nccl_reduction(values.type, reduction);
    return submit({Collective::reduce_scatter, values.type, reduction, 0, values.count},
                  {values, share},
                  [&](Communicator& on) { calls_.reduce_scatter(on, values, share, reduction); });
  }

  Completion all_gather(Buffer share, Buffer values, Timing timing) override {
    if (streams_of({{values, share}}).empty()) return host_.all_gather(share, values, timing);
    check_share(values, share, options_.rank, options_.ranks);
    return submit({Collective::all_gather, values.type, {}, 0, values.count}, {values, share},
                  [&](Communicator& on) { calls_.all_gather(on, share, values); });
  }

  // A rank with no parcels runs the host's all-to-all, which is then just its announcement.
  Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                        Timing timing) override {
    std::vector<Buffer> buffers;
    for (const auto* parcels : {&sends, &receives}) {
      for (const Parcel& parcel : *parcels) buffers.push_back(parcel.buffer);
    }
    if (streams_of(buffers).empty()) {
      return host_.all_to_all(std::move(sends), std::move(receives), timing);
    }
    check_parcels(sends, receives, options_.rank, options_.ranks);
    return submit(
        {Collective::all_to_all}, buffers,
        [&](Communicator& on) { calls_.all_to_all(on, sends, receives); },
        [sends, receives](Mesh& mesh) { announce_parcels(mesh, sends, receives); });
  }

  Completion broadcast(Buffer values, int root, Timing timing) override {
    if (values.stream.on_host()) return host_.broadcast(values, root, timing);
    check_buffer(values);
    check_rank(root, options_.ranks);
    return submit({Collective::broadcast, values.type, {}, root, values.count}, {values},
                  [&](Communicator& on) { calls_.broadcast(on, values, root); });
  }

  void use(const Stream& device) override {
    if (device.on_host()) return;
    if (!gpu_) return connect(device);
    if (device.index != gpu_->stream().index) {
      refuse("a rank has one GPU, and this one uses both {} and {}", name_of(gpu_->stream()),
             name_of(device));
    }
  }

  void abort(const std::string& reason) override {
    host_.abort(reason);
    const std::lock_guard lock(gpu_mutex_);
    if (gpu_) gpu_->abort({Error::Cause::failed, reason});
  }

  void on_failure(const FailureHandler& handler) override {
    const std::lock_guard lock(handler_mutex_);
    handler_ = handler;
  }

 private:
  Completion submit(const Signature& signature, const std::vector<Buffer>& buffers,
                    std::function<void(Communicator&)> launch, Mesh::Algorithm announce = barrier) {
    for (const Buffer& buffer : buffers) check_place(buffer);
    const std::vector<Stream> streams = streams_of(buffers);
    for (const Stream& stream : streams) use(stream);
    return gpu_->submit({signature, std::move(announce), streams, std::move(launch)});
  }

  // A kernel that followed a wrong address would take the whole process's GPU with it.
  void check_place(const Buffer& buffer) const {
    if (buffer.count == 0) return;
    if (!backends_(buffer.stream).holds(buffer.stream, buffer.data)) {
      refuse("a buffer is said to be on {}, and its data is not there", name_of(buffer.stream));
    }
    if (!is_aligned(buffer.data, size_of(buffer.type))) {
      refuse("a buffer of {} values on a GPU must start at a multiple of {} bytes",
             name_of(buffer.type), size_of(buffer.type));
    }
  }

  void connect(const Stream& device) {
    const Backend& backend = backends_(device);
    const nccl::UniqueId id = options_.ranks > 1 ? share_unique_id() : nccl::UniqueId{};
    const auto report = [this](const Error& error) {
      const std::lock_guard lock(handler_mutex_);
      if (handler_) handler_(error);
    };
    {
      const std::lock_guard lock(gpu_mutex_);
      gpu_ = std::make_shared<GpuQueue>(options_, host_.queue(), backend, device, report);
    }
    if (options_.ranks == 1) return;
    const auto launch = [&](Communicator& on) { on.connect(id, options_.rank, options_.ranks); };
    gpu_->submit({{Collective::greeting}, barrier, {}, launch}).wait();
  }

  nccl::UniqueId share_unique_id() {
    nccl::UniqueId id{};
    try {
      const nccl::Library& library = nccl::load();
      if (options_.rank == 0) library.check(library.ncclGetUniqueId(&id));
    } catch (const Error& error) {
      host_.abort(error.what());
      throw;
    }
    host_.broadcast({&id, sizeof id, DType::u8}, 0, Timing::blocking).wait();
    return id;
  }

  const Options options_;
  const Backend& (*const backends_)(const Stream&);
  const NcclCalls calls_{options_.rank, options_.ranks};
  UcxCollectives host_;

  std::mutex gpu_mutex_;  // Only the enqueuing thread sets `gpu_`, so it reads it freely.
  std::shared_ptr<GpuQueue> gpu_;

  std::mutex handler_mutex_;  // A handler may call `abort`.
  FailureHandler handler_;
};

}  // namespace
}  // namespace collectives

// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::unique_ptr<Collectives> make_nccl_collectives(Collectives::Options options,
                                                   const Backend& (*backends)(const Stream&)) {
  collectives::check_options(options);
  return std::make_unique<collectives::NcclCollectives>(options, backends);
}

}  // namespace farsync
