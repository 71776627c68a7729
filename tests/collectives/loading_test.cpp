// UCX loads once in a process, so the case that watches it do so has a program to itself.

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>

#include "region_agent/collectives/ucx.h"
#include "tests/collectives/region.h"

namespace farsync::test {
namespace {

bool is_loaded() { return dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

std::vector<void*> signal_handlers() {
  std::vector<void*> handlers;
  for (int number = 1; number <= SIGSYS; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    handlers.push_back(reinterpret_cast<void*>(action.sa_handler));
  }
  return handlers;
}

std::vector<std::string> environment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  return variables;
}

// UCX hooks a function by overwriting its first instructions.
std::string start_of_munmap() { return {static_cast<char*>(dlsym(RTLD_DEFAULT, "munmap")), 16}; }

int threads_that_take(int signal) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string status = read_file(task.path() / "status");
    const std::uint64_t blocked =
        std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
    if ((blocked >> (signal - 1) & 1) == 0) ++count;
  }
  return count;
}

TEST_CASE("UCX loads only when it is needed, and leaves the process as it was") {
  const auto alone = make_ucx_collectives({.meet = [](const std::string&) {
    FAIL("one rank has nobody to meet");
    return std::vector<std::string>();
  }});
  CHECK(!is_loaded());

  setenv("UCX_TLS", "all", 1);
  const auto handlers = signal_handlers();
  const auto variables = environment();
  const auto code = start_of_munmap();
  Region{}.run_here([&](Member& member) {
    std::vector<float> values(100'000);
    member->all_reduce(buffer_of(values), Reduction::sum, Timing::background).wait();
    member.meet();
    if (member.rank == 0) {
      CHECK(is_loaded());
      CHECK(signal_handlers() == handlers);
      CHECK(environment() == variables);
      CHECK(start_of_munmap() == code);
      CHECK(threads_that_take(SIGINT) == 1 + member.ranks);
    }
    member.meet();
  });
}

}  // namespace
}  // namespace farsync::test
