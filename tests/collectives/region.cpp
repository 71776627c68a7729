#include "tests/collectives/region.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <thread>

#include "core/error.h"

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

pid_t in_process(const std::function<void()>& action) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  action();
  std::exit(0);
}

int status_of(pid_t process) {
  int status = -1;
  waitpid(process, &status, 0);
  return status;
}

}  // namespace

// A failed region may leave a UCX worker behind, and then no later fork could start another.
void Region::run(const std::function<void(Member&)>& body) const {
  const int output = memfd_create("output", MFD_CLOEXEC);
  const int status = status_of(in_process([&] {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    run_here(body);
  }));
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
  std::vector<pid_t> processes;
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == own_process) continue;
    const auto check = [&, rank] {
      CAPTURE(rank);
      CHECK_NOTHROW(play(rank));
    };
    if (backend.on_gpu) {
      processes.push_back(in_process(check));
    } else {
      threads.emplace_back(check);
    }
  }
  for (const pid_t process : processes) CHECK(status_of(process) == 0);
  threads.clear();
  if (child > 0) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

void in_every_region(const std::vector<int>& sizes, const std::function<void(Member&)>& body) {
  for (const Backend& backend : backends()) {
    for (const int ranks : sizes) {
      if (ranks <= backend.most_ranks) Region{backend, ranks}.run(body);
    }
  }
}

}  // namespace farsync::test
