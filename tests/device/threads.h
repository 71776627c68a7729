// Collectives for ranks that are threads and share one device. As NCCL's does, the all-to-all only
// enqueues: each copy is ordered after its sender's stream, and before what either does next.
#pragma once

#include <barrier>
#include <cstring>
#include <vector>

#include "core/error.h"
#include "device/backend.h"
#include "region_agent/collectives/collectives.h"

namespace farsync::test {

struct Meeting {
  struct Post {
    std::vector<Parcel> sends;
    Event event;
  };

  explicit Meeting(int ranks) : posts(ranks), barrier(ranks) {}

  std::vector<Post> posts;
  std::barrier<> barrier;
};

// It has what a Share uses. All but the all-to-all are for the host's memory.
class ThreadCollectives final : public Collectives {
 public:
  ThreadCollectives(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives, Timing) override {
    const std::vector<Parcel>& any = sends.empty() ? receives : sends;
    const Stream stream = any.empty() ? Stream{} : any[0].buffer.stream;
    const Backend& backend = backend_of(stream);
    share({std::move(sends), backend.record(stream)}, [&](int peer, const Meeting::Post& post) {
      post.event.precede(stream);
      auto to = receives.begin();
      for (const Parcel& from : post.sends) {
        if (from.peer != rank_) continue;
        while (to->peer != peer) ++to;
        backend.copy(stream, to++->buffer.data, from.buffer.data, from.buffer.bytes());
      }
    });
    share({{}, backend.record(stream)},
          [&](int, const Meeting::Post& post) { post.event.precede(stream); });
    return {};
  }

  Completion all_gather(Buffer own, Buffer all, Timing) override {
    share({{{rank_, own}}}, [&](int peer, const Meeting::Post& post) {
      std::memcpy(all.slice(peer * own.count, 0).data, post.sends[0].buffer.data, own.bytes());
    });
    return {};
  }

  Completion broadcast(Buffer values, int root, Timing) override {
    share({{{rank_, values}}}, [&](int peer, const Meeting::Post& post) {
      if (peer != root || peer == rank_) return;
      std::memcpy(values.data, post.sends[0].buffer.data, values.bytes());
    });
    return {};
  }

  // A sum of 64-bit integers.
  Completion all_reduce(Buffer values, Reduction, Timing) override {
    std::vector<std::uint64_t> sums(values.count);
    share({{{rank_, values}}}, [&](int, const Meeting::Post& post) {
      const auto* theirs = static_cast<const std::uint64_t*>(post.sends[0].buffer.data);
      for (std::uint64_t& sum : sums) sum += *theirs++;
    });
    std::memcpy(values.data, sums.data(), values.bytes());
    return {};
  }

  Completion reduce_scatter(Buffer, Buffer, Reduction, Timing) override { fail("it is not used"); }
  void abort(const std::string&) override {}

 private:
  void share(Meeting::Post own, const std::function<void(int, const Meeting::Post&)>& read) {
    meeting_.posts[rank_] = std::move(own);
    meeting_.barrier.arrive_and_wait();
    for (int peer = 0; peer < std::ssize(meeting_.posts); ++peer) read(peer, meeting_.posts[peer]);
    meeting_.barrier.arrive_and_wait();
  }

  Meeting& meeting_;
  const int rank_;
};

}  // namespace farsync::test
