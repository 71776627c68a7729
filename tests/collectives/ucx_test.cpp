// What is particular to the collectives over UCX.

#include "region_agent/collectives/ucx.h"

#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <span>

#include "region_agent/collectives/wire.h"
#include "tests/collectives/region.h"

// A child that is forked from several threads lacks their stacks, so all they held would seem lost.
static bool forked_from_threads = false;

// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's name.
extern "C" int __lsan_is_turned_off() { return forked_from_threads; }

namespace farsync::test {
namespace {

using namespace collectives;

std::string hex_line(const void* data, std::size_t size) {
  return fmt::format("{:02x}\n",
                     fmt::join(std::span(static_cast<const unsigned char*>(data), size), ""));
}

TEST_CASE("addresses, headers and manifests keep their bytes") {
  Process process{.pid = 1234, .pid_namespace = 4026531836};
  process.boot_id.fill('b');
  const std::string address = encode({process, "worker"});
  const Header header{.operation = 1,
                      .sequence = 2,
                      .count = 3,
                      .root = 4,
                      .sender = 5,
                      .purpose = Purpose::farewell,
                      .collective = Collective::broadcast,
                      .type = DType::i64,
                      .reduction = Reduction::mean};
  Manifest manifest;
  manifest.add({nullptr, 10, DType::bf16});
  manifest.add({nullptr, 0, DType::f32});

  const std::string bytes = hex_line(address.data(), address.size()) +
                            hex_line(&header, sizeof header) + hex_line(&manifest, sizeof manifest);
  CHECK(bytes == golden("collectives-v1.txt", bytes));
  CHECK(encode(decode_address(address, 0)) == address);
}

TEST_CASE("a region that cannot be formed says why") {
  using Addresses = std::vector<std::string>;
  const auto alone = [](const std::string& own) { return Addresses{own}; };
  const auto with_stranger = [](const std::string& own) { return Addresses{own, "hello"}; };
  const auto make = [](int rank, int ranks, decltype(Collectives::Options::meet) meet = {}) {
    return make_ucx_collectives({rank, ranks, Seconds{60}, std::move(meet)});
  };
  CHECK_ERROR(make(2, 2), "no rank 2 in a region of 2");
  CHECK_ERROR(make(0, 70'000), "the limit is 65536");
  CHECK_ERROR(make(0, 2), "needs a way for them to meet");
  CHECK_ERROR(make(0, 2, alone), "1 ranks met, and the region has 2");
  CHECK_ERROR(make(0, 2, with_stranger), "rank 1's address cannot be read");
  CHECK_ERROR(make_ucx_collectives({.deadline = Seconds{0}}), "must be above zero");

  setenv("UCX_TLS", "carrier-pigeon", 1);
  CHECK_ERROR(make(0, 2, alone), "check UCX_TLS");
  unsetenv("UCX_TLS");
}

TEST_CASE("neighbours copy straight from each other, and a failed copy is only an error") {
  Region{.own_process = 1}.run([](Member& member) {
    std::vector<float> values(100'000);
    add_up(member, values);
    if (!Process::self().is_readable()) return;
    // A blocking operation runs on the caller's thread, unless it finds the collectives busy.
    if (member.rank == 0) forbid_single_copy();
    const auto add_up_often = [&] {
      for (int i = 0; i < 100; ++i) add_up(member, values);
    };
    CHECK_ERROR(add_up_often(), "the connection to rank 1 is lost");
  });
}

TEST_CASE("a process may exit without closing its collectives") {
  in_every_region({2}, [](Member& member) {
    count_ranks(member);
    member.meet();
    if (member.rank == 0) std::exit(0);
    member.meet();
  });
}

TEST_CASE("a forked child can neither use nor disturb its parent's collectives") {
  in_every_region({2}, [](Member& member) {
    count_ranks(member);
    member.meet();
    if (member.rank == 0) {
      const pid_t child = fork();
      if (child == 0) {
        forked_from_threads = true;
        const std::string error = error_of([&] { count_ranks(member); });
        CHECK_CONTAINS(error, "a forked child cannot use");
        const auto nobody = [](const std::string&) { return std::vector<std::string>(); };
        CHECK_ERROR(make_ucx_collectives({.ranks = 2, .meet = nobody}), "forked from");
        member.collectives.reset();
        std::exit(0);
      }
      int status = -1;
      waitpid(child, &status, 0);
      CHECK(status == 0);
    }
    std::vector<float> values(100'000, 1);
    add_up(member, values);
    CHECK(values.back() == 2);
  });
}

}  // namespace
}  // namespace farsync::test
