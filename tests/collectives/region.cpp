#include "tests/collectives/region.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <thread>

#include "core/error.h"
#include "region_agent/collectives/ucx.h"
#include "region_agent/collectives/wire.h"

namespace farsync::test {
namespace {

// Where ranks leave their addresses, in memory that a forked rank shares.
class Board {
 public:
  static auto make(int ranks) {
    void* memory =
        mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    const auto unmap = [](Board* board) { munmap(board, sizeof(Board)); };
    return std::unique_ptr<Board, decltype(unmap)>(new (memory) Board(ranks));
  }

  void wait() { pthread_barrier_wait(&barrier_); }

  std::vector<std::string> meet(int rank, const std::string& address) {
    slots_.at(rank).size = address.copy(slots_.at(rank).bytes, sizeof(Slot::bytes));
    wait();
    std::vector<std::string> addresses(ranks_);
    for (int i = 0; i < ranks_; ++i) addresses[i].assign(slots_[i].bytes, slots_[i].size);
    return addresses;
  }

 private:
  struct Slot {
    std::size_t size;
    char bytes[4096];
  };

  explicit Board(int ranks) : ranks_(ranks) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&barrier_, &shared, ranks);
  }

  int ranks_;
  pthread_barrier_t barrier_;
  std::array<Slot, 32> slots_;
};

std::unique_ptr<Collectives> without_single_copy(Collectives::Options options) {
  forbid_single_copy();
  return make_ucx_collectives(std::move(options));
}

// Each address claims that its machine has booted separately.
std::unique_ptr<Collectives> on_nodes_of_two(Collectives::Options options) {
  options.meet = [meet = options.meet, rank = options.rank](const std::string& bytes) {
    collectives::Address address = collectives::decode_address(bytes, rank);
    address.process.boot_id[0] = static_cast<char>((rank + 1) / 2);
    return meet(encode(address));
  };
  return make_ucx_collectives(std::move(options));
}

}  // namespace

const std::vector<Backend>& backends() {
  static const std::vector<Backend> kBackends = {
      {"shared memory", make_ucx_collectives},
      {"shared memory without single copy", without_single_copy},
      {"TCP within a node", make_ucx_collectives, "tcp"},
      {"several nodes", on_nodes_of_two},
  };
  return kBackends;
}

void forbid_single_copy() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    fail("cannot install a seccomp filter");
  }
}

// A failed region may leave a UCX worker behind, and then no later fork could start another.
void Region::run(const std::function<void(Member&)>& body) const {
  const int output = memfd_create("output", MFD_CLOEXEC);
  std::fflush(nullptr);
  const pid_t host = fork();
  if (host == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    run_here(body);
    std::exit(0);
  }
  int status = -1;
  waitpid(host, &status, 0);
  const std::string printed = read_file(fmt::format("/proc/self/fd/{}", output));
  close(output);
  INFO(backend.name, ", ", ranks, " ranks");
  CHECK(status == 0);
  CHECK_MESSAGE(printed.empty(), printed);
}

void Region::run_here(const std::function<void(Member&)>& body) const {
  setenv("UCX_TLS", backend.transports.c_str(), 1);
  const auto board = Board::make(ranks);
  const auto play = [&](int rank) {
    Collectives::Options options{rank, ranks, deadline};
    options.meet = [&](const std::string& address) { return board->meet(rank, address); };
    if (while_waiting) options.while_waiting = [&] { while_waiting(rank); };
    Member member{rank, ranks, backend.make(options), [&] { board->wait(); }};
    body(member);
  };

  const pid_t child = own_process ? fork() : -1;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    error_of([&] { play(*own_process); });
    _exit(0);
  }
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == own_process) continue;
    threads.emplace_back([&, rank] {
      CAPTURE(rank);
      CHECK_NOTHROW(play(rank));
    });
  }
  threads.clear();
  if (child > 0) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

void in_every_region(const std::vector<int>& sizes, const std::function<void(Member&)>& body) {
  for (const Backend& backend : backends()) {
    for (const int ranks : sizes) Region{backend, ranks}.run(body);
  }
}

}  // namespace farsync::test
