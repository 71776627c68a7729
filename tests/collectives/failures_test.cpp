// How the collectives fail, in every backend: with a reason, and never by hanging.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "core/error.h"
#include "core/units.h"
#include "tests/collectives/region.h"

namespace farsync::test {
namespace {

constexpr Timing kNow = Timing::blocking;

std::optional<Error::Cause> cause_of(const auto& action) {
  try {
    (void)action();
  } catch (const Error& error) {
    return error.cause();
  }
  return {};
}

[[noreturn]] void add_up_for_ever(Member& member, std::vector<float>& values) {
  for (;;) add_up(member, values);
}

TEST_CASE("bad arguments are refused, and later operations work") {
  in_every_region({2}, [](Member& member) {
    std::vector<float> memory(12);
    const auto at = [&](int begin, int count) { return buffer_of(memory).slice(begin, count); };
    const auto as = [&](DType type) { return Buffer{memory.data(), 2, type}; };
    const auto reduce = [&](Buffer values, Reduction reduction = Reduction::sum) {
      return member->all_reduce(values, reduction, kNow);
    };
    const auto gather = [&](Buffer share) { return member->all_gather(share, at(0, 8), kNow); };
    const auto swap = [&](std::vector<Parcel> sends, std::vector<Parcel> receives) {
      return member->all_to_all(std::move(sends), std::move(receives), kNow);
    };
    const int self = member.rank;
    const int other = 1 - self;

    const std::pair<const char*, std::function<Completion()>> cases[] = {
        {"has -1 values", [&] { return reduce(at(0, -1)); }},
        {"null address",
         [&] {
           return reduce({nullptr, 3});
         }},
        {"unknown type 99", [&] { return reduce(as(DType{99})); }},
        {"no reduction 9", [&] { return reduce(at(0, 1), Reduction{9}); }},
        {"int32 values have no mean", [&] { return reduce(as(DType::i32), Reduction::mean); }},
        {"bool values have no sum", [&] { return reduce(as(DType::boolean)); }},
        {"no rank 2 in a region of 2", [&] { return member->broadcast(at(0, 1), 2, kNow); }},
        {"8 values are not 2 shares of 3", [&] { return gather(at(8, 3)); }},
        {"the share is int32", [&] { return gather(as(DType::i32)); }},
        {"the share overlaps", [&] { return gather(at(4 * other, 4)); }},
        {"7 values are not 2 shares of 3",
         [&] { return member->reduce_scatter(at(0, 7), at(8, 3), Reduction::sum, kNow); }},
        {"no rank -1",
         [&] {
           return swap({{-1, at(0, 1)}}, {});
         }},
        {"1 parcels to itself, and expects 0",
         [&] {
           return swap({{self, at(0, 1)}}, {});
         }},
        {"expects 2 fp32 values",
         [&] {
           return swap({{self, at(0, 1)}}, {{self, at(1, 2)}});
         }},
        {"overlaps another",
         [&] {
           return swap({{other, at(0, 2)}}, {{other, at(1, 2)}});
         }},
        {"overlaps another",
         [&] {
           return swap({}, {{other, at(0, 9)}, {other, at(8, 1)}});
         }},
    };
    for (const auto& refused : cases) {
      CHECK_ERROR((void)refused.second(), refused.first);
      CHECK(cause_of(refused.second) == Error::Cause::bad_input);
    }
    count_ranks(member);
  });
}

TEST_CASE("ranks that disagree about an operation are told so") {
  // Each gets the memory, and whether it is the odd rank out, which is the last of three.
  using Operation = std::function<Completion(Member&, Buffer, bool)>;
  const auto to_odd = [](Member& member, bool odd, std::vector<Parcel> sends,
                         std::vector<Parcel> receives) {
    if (member.rank != 0) sends.clear();
    if (!odd) receives.clear();
    return member->all_to_all(std::move(sends), std::move(receives), kNow);
  };
  const std::pair<const char*, Operation> cases[] = {
      {"(sum) of 90000 fp32 values",
       [](Member& member, Buffer all, bool odd) {
         return member->all_reduce(odd ? all : all.slice(0, 1), Reduction::sum, kNow);
       }},
      {"(sum) of 9 int32 values",
       [](Member& member, Buffer all, bool odd) {
         return member->all_reduce({all.data, 9, odd ? DType::i32 : DType::f32}, {}, kNow);
       }},
      {"an all-reduce (max)",
       [](Member& member, Buffer all, bool odd) {
         return member->all_reduce(all, odd ? Reduction::max : Reduction::sum, kNow);
       }},
      {"a broadcast",
       [](Member& member, Buffer all, bool odd) {
         return odd ? member->broadcast(all, 0, kNow) : member->all_reduce(all, {}, kNow);
       }},
      {"from rank 2", [](Member& member, Buffer all,
                         bool odd) { return member->broadcast(all, odd ? 2 : 0, kNow); }},
      {"rank 0 sends 20 bytes in 1 parcels to rank 2, which expects 24 bytes in 1",
       [&](Member& member, Buffer all, bool odd) {
         return to_odd(member, odd, {{2, all.slice(0, 5)}}, {{0, all.slice(0, 6)}});
       }},
      {"which expects other sizes or types",
       [&](Member& member, Buffer all, bool odd) {
         return to_odd(member, odd, {{2, all.slice(0, 5)}}, {{0, {all.data, 5, DType::i32}}});
       }},
      {"rank 2 is in an all-to-all with rank 0, which has gone on without it",
       [&](Member& member, Buffer all, bool odd) {
         return to_odd(member, odd, {}, {{0, all}});
       }},
  };
  for (const Backend& backend : backends()) {
    for (const auto& disagreement : cases) {
      Region{backend, 3}.run([&](Member& member) {
        std::vector<float> memory(90'000);
        count_ranks(member);
        member.meet();
        // A rank whose own part went well hears of it in the next operation.
        const std::string error = error_of([&] {
          disagreement.second(member, buffer_of(memory), member.rank == 2).wait();
          add_up(member, memory);
          if (backend.on_gpu) add_up_for_ever(member, memory);  // Kernels outrun announcements.
        });
        CHECK_CONTAINS(error, fmt::format("the ranks disagree about operation {}",
                                          backend.own_operations + 2));
        CHECK_CONTAINS(error, disagreement.first);
      });
    }
  }
}

TEST_CASE("a rank that dies is named, whether or not it was in the middle of a transfer") {
  for (const Backend& backend : backends()) {
    for (const int microseconds : {0, 300, 2000, 5000, 11'000}) {
      Region{.backend = backend, .ranks = 3, .own_process = 2}.run([&](Member& member) {
        CAPTURE(microseconds);
        std::vector<float> values(1'000'000);
        count_ranks(member);
        member.meet();
        if (member.rank == 2) {
          if (microseconds == 0) raise(SIGKILL);
          ualarm(microseconds, 0);
        }
        const std::string error = error_of([&] { add_up_for_ever(member, values); });
        CHECK_CONTAINS(error, "rank 2");
        CHECK(error.find("waited") == std::string::npos);
        CHECK(error_of([&] { count_ranks(member); }) == error);
      });
    }
  }
}

TEST_CASE("a frozen rank is named after the deadline, even by those that wait for another") {
  for (const Backend& backend : backends()) {
    if (&backend != &backends().front() && &backend != &backends().back()) continue;
    // Rank 3's parent in the broadcast is rank 1, whose own is the frozen root.
    Region{.backend = backend, .ranks = 4, .deadline = backend.short_deadline, .own_process = 0}
        .run([&](Member& member) {
          std::vector<float> values(10);
          member.meet();
          if (member.rank == 0) raise(SIGSTOP);
          CHECK_ERROR(
              member->broadcast(buffer_of(values), 0, kNow).wait(),
              fmt::format("waited {} for rank 0 in operation {}, a broadcast of 10 fp32 values",
                          format_duration(backend.short_deadline), backend.own_operations + 1));
        });
  }
}

TEST_CASE("all the ranks that are absent at the deadline are named") {
  const Seconds deadline = backends().front().short_deadline;
  const std::string verdict =
      fmt::format("rank 1 waited {} for ranks 0, 2", format_duration(deadline));
  Region{.ranks = 3, .deadline = deadline}.run([&](Member& member) {
    if (member.rank == 1) CHECK_ERROR(count_ranks(member), verdict);
    member.meet();
  });
}

TEST_CASE("an abort from another thread ends a wait, and the peers hear its reason") {
  for (const Backend& backend : backends()) {
    std::atomic<Collectives*> waiter = nullptr;
    Region region{backend, 2};
    region.while_waiting = [&](int rank) {
      if (rank == 0 && waiter != nullptr) std::jthread([&] { waiter.load()->abort("no more"); });
    };
    region.run([&](Member& member) {
      count_ranks(member);
      if (member.rank == 0) {
        waiter = member.collectives.get();
        CHECK(error_of([&] { count_ranks(member); }) == "no more");
      }
      member.meet();
      CHECK_ERROR(count_ranks(member), member.rank == 0 ? "no more" : "rank 0 gave up: no more");
    });
  }
}

TEST_CASE("what while_waiting throws reaches the caller, then and later" *
          doctest::test_suite("host")) {
  for (const int variant : {0, 1, 2, 3}) {
    const Timing timing = variant % 2 == 0 ? Timing::blocking : Timing::background;
    const bool aborts_first = variant >= 2;
    std::atomic<Collectives*> waiter = nullptr;
    Region region;
    region.while_waiting = [&](int) {
      if (waiter == nullptr) return;
      if (aborts_first) waiter.load()->abort("after Ctrl-C");
      throw Error(Error::Cause::interrupted, "Ctrl-C");
    };
    region.run([&](Member& member) {
      member.meet();
      if (member.rank == 0) {
        waiter = member.collectives.get();
        std::vector<float> values(10);
        const Completion work = member->all_reduce(buffer_of(values), Reduction::sum, timing);
        CHECK(cause_of([&] { work.wait(); }) == Error::Cause::interrupted);
        CHECK_ERROR(count_ranks(member), "Ctrl-C");
      }
      member.meet();
    });
  }
}

TEST_CASE("once a wait has thrown, its buffer is the caller's again" *
          doctest::test_suite("host")) {
  in_every_region({2}, [](Member& member) {
    std::vector<float> values(2'000'000, 1);
    const auto enqueue = [&] {
      return member->all_reduce(buffer_of(values), Reduction::max, Timing::background);
    };
    const Completion first = enqueue();
    for (int i = 0; i < 1000; ++i) (void)enqueue();
    const Completion last = enqueue();
    first.wait();
    if (member.rank == 0) member->abort("enough");
    CHECK_ERROR(last.wait(), "enough");
    std::ranges::fill(values, -1 - member.rank);
    member.meet();
    CHECK(std::ranges::count(values, -1 - member.rank) == std::ssize(values));
  });
}

TEST_CASE("a rank may close or exit as soon as it has completed its last operation" *
          doctest::test_suite("host")) {
  for (const Backend& backend : backends()) {
    for (const int count : {1, 300'000}) {
      Region{.backend = backend, .ranks = 5, .own_process = 0}.run([&](Member& member) {
        std::vector<float> values(count, member.rank + 1);
        member->broadcast(buffer_of(values), 0, kNow).wait();
        if (member.rank == 0) _exit(0);
        CHECK(std::ranges::count(values, 1) == count);
      });
    }
  }
}

TEST_CASE("closing fails what is enqueued, and names the rank to its peers") {
  in_every_region({2}, [](Member& member) {
    std::vector<float> values(10);
    const Completion done = member->all_reduce(buffer_of(values), {}, Timing::background);
    done.wait();
    member.meet();
    if (member.rank == 1) {
      const Completion open = member->all_reduce(buffer_of(values), {}, Timing::background);
      member.collectives.reset();
      CHECK_NOTHROW(done.wait());
      CHECK_ERROR(open.wait(), "closed");
    }
    member.meet();
    if (member.rank == 0) CHECK_ERROR(add_up(member, values), "rank 1 gave up: the collectives");
  });
}

}  // namespace
}  // namespace farsync::test
