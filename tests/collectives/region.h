// A region for tests: its ranks are threads, and one may be a process that can be killed or
// stopped.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "region_agent/collectives/collectives.h"
#include "tests/support/checks.h"

namespace farsync::test {

// An implementation in one setting. Every backend must pass the same cases.
struct Backend {
  std::string name;
  std::function<std::unique_ptr<Collectives>(Collectives::Options)> make;
  std::string transports = "all";  // UCX_TLS

  bool on_gpu = false;     // Then every rank is a process, and sums are in any order.
  int own_operations = 0;  // That it makes before a case's first.
  int most_ranks = 32;
  Seconds short_deadline{0.8};  // Long enough to start.
};

// Each program of tests has its own. Those on a GPU leave out the suite "host".
const std::vector<Backend>& backends();

// From now on the calling thread, and those it starts, may not read other processes' memory, as in
// a container.
void forbid_single_copy();

struct Member {
  int rank;
  int ranks;
  std::unique_ptr<Collectives> collectives;
  std::function<void()> meet;  // Waits for every rank, without the collectives.

  Collectives* operator->() const { return collectives.get(); }
};

struct Region {
  Backend backend = backends().front();
  int ranks = 2;
  Seconds deadline{60};
  std::function<void(int rank)> while_waiting;

  // Its checks are not reported, and it is killed once the threads are done.
  std::optional<int> own_process;

  // Runs the body in every rank, in a new process that must exit cleanly and print nothing. So a
  // failed check fails the test, and so does an exception, a crash or a warning from a library.
  void run(const std::function<void(Member&)>& body) const;
  void run_here(const std::function<void(Member&)>& body) const;
};

// With each backend, and each of these numbers of ranks.
void in_every_region(const std::vector<int>& sizes, const std::function<void(Member&)>& body);

template <class T>
Buffer buffer_of(std::vector<T>& values, DType type = DType::f32) {
  return {values.data(), static_cast<std::int64_t>(values.size()), type};
}

// A blocking all-reduce, as a trainer would make.
inline void add_up(Member& member, std::vector<float>& values) {
  member->all_reduce(buffer_of(values), Reduction::sum, Timing::blocking).wait();
}

// Checks that the region still works.
inline void count_ranks(Member& member) {
  std::vector<float> one{1};
  add_up(member, one);
  CHECK(one[0] == member.ranks);
}

}  // namespace farsync::test
