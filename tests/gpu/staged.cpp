// Lets the cases that were written for the host's buffers run on a GPU. A buffer is copied there
// when an operation first names it, and back when a wait ends.

#include <algorithm>

#include "tests/gpu/gpus.h"

namespace farsync::test {
namespace {

class Mirrors {
 public:
  explicit Mirrors(WhileWaiting while_waiting) : while_waiting_(std::move(while_waiting)) {}

  // Buffers that overlap on the host do so on the GPU too.
  void move_to_gpu(std::vector<Buffer*> buffers) {
    for (Buffer* buffer : buffers) buffer->stream = rank_stream();
    std::erase_if(buffers, [](const Buffer* each) {
      return each->count <= 0 || each->data == nullptr || each->type > DType::boolean;
    });
    std::ranges::sort(buffers, {}, [](const Buffer* each) { return begin_of(*each); });
    for (std::size_t first = 0, last = 0; first < buffers.size(); first = last) {
      std::byte *begin = begin_of(*buffers[first]), *end = begin + 1;
      for (; last < buffers.size() && begin_of(*buffers[last]) < end; ++last) {
        end = std::max(end, begin_of(*buffers[last]) + buffers[last]->bytes());
      }
      std::byte* copy = mirror({begin, end});
      for (std::size_t i = first; i < last; ++i) {
        buffers[i]->data = copy + (begin_of(*buffers[i]) - begin);
      }
    }
  }

  // On a GPU, only a wait after the stream has got there can tell how the work went.
  void finish(const Completion& work) {
    const std::vector<Mirror> mirrors = std::exchange(mirrors_, {});
    work.wait();
    gpu_backend().record(rank_stream()).wait(while_waiting_);
    work.wait();
    for (const Mirror& each : mirrors) {
      gpu_backend().copy(rank_stream(), each.host.data(), each.copy.get(), each.host.size());
    }
    gpu_backend().record(rank_stream()).wait();
  }

 private:
  struct Mirror {
    std::span<std::byte> host;
    Memory copy;
  };

  static std::byte* begin_of(const Buffer& buffer) { return static_cast<std::byte*>(buffer.data); }

  std::byte* mirror(std::span<std::byte> host) {
    for (const Mirror& each : mirrors_) {
      if (each.host.data() <= host.data() && &host.back() <= &each.host.back()) {
        return each.copy.get() + (host.data() - each.host.data());
      }
    }
    const Memory copy = gpu_backend().allocate(rank_stream(), host.size());
    gpu_backend().copy(rank_stream(), copy.get(), host.data(), host.size());
    gpu_backend().record(rank_stream()).wait();
    mirrors_.push_back({host, copy});
    return copy.get();
  }

  WhileWaiting while_waiting_;
  std::vector<Mirror> mirrors_;
};

class Staged final : public Collectives {
 public:
  Staged(std::unique_ptr<Collectives> inner, WhileWaiting while_waiting)
      : mirrors_(std::make_shared<Mirrors>(std::move(while_waiting))), inner_(std::move(inner)) {}

  Completion all_reduce(Buffer values, Reduction reduction, Timing timing) override {
    return run({&values}, [&] { return inner_->all_reduce(values, reduction, timing); });
  }

  Completion reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                            Timing timing) override {
    return run({&values, &share},
               [&] { return inner_->reduce_scatter(values, share, reduction, timing); });
  }

  Completion all_gather(Buffer share, Buffer values, Timing timing) override {
    return run({&share, &values}, [&] { return inner_->all_gather(share, values, timing); });
  }

  Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                        Timing timing) override {
    std::vector<Buffer*> buffers;
    for (auto* parcels : {&sends, &receives}) {
      for (Parcel& parcel : *parcels) buffers.push_back(&parcel.buffer);
    }
    return run(buffers, [&] { return inner_->all_to_all(sends, receives, timing); });
  }

  Completion broadcast(Buffer values, int root, Timing timing) override {
    return run({&values}, [&] { return inner_->broadcast(values, root, timing); });
  }

  void abort(const std::string& reason) override { inner_->abort(reason); }

 private:
  struct Work final : Completion::Work {
    std::shared_ptr<Mirrors> mirrors;
    Completion inner;

    void wait() override { mirrors->finish(inner); }
  };

  Completion run(const std::vector<Buffer*>& buffers, const std::function<Completion()>& enqueue) {
    mirrors_->move_to_gpu(buffers);
    const auto work = std::make_shared<Work>();
    work->mirrors = mirrors_;
    try {
      work->inner = enqueue();
    } catch (const Error&) {
      mirrors_->finish({});
      throw;
    }
    return Completion(work);
  }

  std::shared_ptr<Mirrors> mirrors_;
  std::unique_ptr<Collectives> inner_;
};

}  // namespace

std::unique_ptr<Collectives> staged(std::unique_ptr<Collectives> collectives,
                                    WhileWaiting while_waiting) {
  return std::make_unique<Staged>(std::move(collectives), std::move(while_waiting));
}

}  // namespace farsync::test
