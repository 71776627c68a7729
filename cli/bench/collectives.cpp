#include "cli/bench/collectives.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cli/bench/workers.h"
#include "region_agent/collectives/ucx.h"

namespace farsync::bench {
namespace {

// The peers' scripts make batches of the same lengths.
constexpr std::int64_t kBatchValues = 8 << 20, kLongestBatch = 500;

struct Address {
  std::array<char, 16 << 10> bytes;
  std::size_t size;
};

// As mpirun does. Two ranks that wake each other are otherwise often left on one core.
void bind_to_core(int index) {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < 2) return;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && index-- != 0) CPU_CLR(core, &cores);
  }
  ::sched_setaffinity(0, sizeof cores, &cores);
}

void reduce_all(const Channel& channel, int rank, const PeerTask& task) {
  const auto meet = [&](const std::string& own) {
    Address address{};
    address.size = own.copy(address.bytes.data(), address.bytes.size());
    channel.send(address);
    address = channel.receive<Address>();
    std::vector<std::string> both(2, {address.bytes.data(), address.size});
    both[rank] = own;
    return both;
  };
  bind_to_core(rank);
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  const auto region = make_ucx_collectives({.rank = rank, .ranks = 2, .meet = meet});
  const auto sum = [&](std::vector<float>& values) {
    region->all_reduce({values.data(), std::ssize(values)}, Reduction::sum, Timing::blocking)
        .wait();
  };

  for (const std::int64_t count : task.values) {
    std::vector<float> values(count, 1);
    sum(values);
    if (std::ranges::count(values, 2.0F) != count) fail("the sum of {} values is wrong", count);
    std::ranges::fill(values, 0.0F);

    const std::int64_t calls = std::clamp<std::int64_t>(kBatchValues / count, 1, kLongestBatch);
    std::vector<double> means(task.rounds);
    for (double& mean : means) {
      sum(values);  // It also brings the ranks into step.
      const Time start = monotonic_now();
      for (std::int64_t i = 0; i < calls; ++i) sum(values);
      mean = (monotonic_now() - start).count() / static_cast<double>(calls);
    }
    channel.send(Seconds{median(std::move(means))});
  }
  channel.receive<bool>();  // The other rank may still need this one's memory.
}

std::vector<PeerResult> measure_ours(const PeerTask& task) {
  Workers workers;
  for (const int rank : {0, 1}) {
    workers.start(fmt::format("rank {}", rank), -1,
                  [&](const Channel& channel) { reduce_all(channel, rank, task); });
  }
  for (const int rank : {0, 1}) workers.send(1 - rank, workers.receive<Address>(rank));
  std::vector<PeerResult> results;
  results.reserve(task.values.size());
  for (const std::int64_t count : task.values) {
    results.push_back({"farsync", count, workers.receive<Seconds>(0)});
  }
  return results;
}

}  // namespace

std::vector<PeerResult> measure_collectives(std::int64_t largest_bytes, int batches,
                                            const std::vector<std::string>& peers) {
  PeerTask task{.rounds = batches};
  for (std::int64_t bytes = kSmallestAllReduce; bytes <= largest_bytes; bytes *= 4) {
    task.values.push_back(bytes / std::int64_t{sizeof(float)});
  }
  std::vector<PeerResult> results = measure_ours(task);
  for (const std::string& command : peers) {
    std::ranges::move(run_peer(command, task), std::back_inserter(results));
  }
  return results;
}

}  // namespace farsync::bench
