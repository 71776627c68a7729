#include "cli/bench/peers.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cli/bench/workers.h"
#include "core/error.h"

namespace farsync::bench {
namespace {

void run_rank(const std::string& command, const PeerTask& task, int rank,
              const std::filesystem::path& directory) {
  const std::pair<const char*, std::string> settings[] = {
      {"RANK", std::to_string(rank)},
      {"MASTER_ADDR", task.testbed ? Testbed::address(0) : "127.0.0.1"},
      {"BENCH_DEVICE", task.testbed ? Testbed::device_to(1 - rank) : "lo"},
      {"BENCH_DIRECTORY", directory},
      {"BENCH_VALUES", fmt::format("{}", fmt::join(task.values, " "))},
      {"BENCH_ROUNDS", std::to_string(task.rounds)},
      {"BENCH_IDLE", std::to_string(task.idle.count())}};
  for (const auto& [name, value] : settings) ::setenv(name, value.c_str(), 1);
  ::dup2(Descriptor(::open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  // NOLINTNEXTLINE(bugprone-command-processor): `--peer` takes a line for the shell.
  const int status = std::system(command.c_str());
  if (WIFSIGNALED(status)) fail("it was killed by signal {}", WTERMSIG(status));
  if (status != 0) fail("it exited with status {}", WEXITSTATUS(status));
}

}  // namespace

std::vector<PeerResult> run_peer(const std::string& command, const PeerTask& task) {
  Workers workers;
  const std::filesystem::path& directory = workers.directory();
  for (const int rank : {0, 1}) {
    workers.start(fmt::format("the peer `{}`", command),
                  task.testbed ? task.testbed->network(rank) : -1, [&](const Channel& channel) {
                    run_rank(command, task, rank, directory);
                    channel.send(true);
                  });
  }
  for (const int rank : {0, 1}) workers.receive<bool>(rank);

  std::vector<PeerResult> results;
  std::ifstream file(directory / "results");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    PeerResult result;
    double seconds = 0;
    if (!std::getline(words >> result.values >> seconds >> std::ws, result.name) || seconds <= 0) {
      fail("the peer `{}` wrote {:?}, which is not VALUES SECONDS NAME", command, line);
    }
    result.time = Seconds{seconds};
    const auto other = std::ranges::find_if(results, [&](const PeerResult& each) {
      return each.name == result.name && each.values == result.values;
    });
    if (other == results.end()) {
      results.push_back(result);
    } else {
      other->time = std::min(other->time, result.time);
    }
  }
  if (results.empty()) fail("the peer `{}` wrote nothing to $BENCH_DIRECTORY/results", command);
  return results;
}

}  // namespace farsync::bench
