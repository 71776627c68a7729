#include "tests/gpu/gpus.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "region_agent/collectives/nccl.h"

namespace farsync::test {
namespace {

constexpr int kSkipped = 77;

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

// A process that has started CUDA cannot fork ranks that use it, so a child asks.
void exit_unless_there_is_a_gpu() {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const std::string error = error_of([] { cuda_backend(); });
    if (error != "(no error)") fmt::print(stderr, "{}\n", error);
    _exit(error == "(no error)" ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (status != 0) std::exit(is_set("FARSYNC_REQUIRE_GPU") ? 1 : kSkipped);
}

std::shared_ptr<const Stream>& stream_of_this_rank() {
  static auto* stream = new std::shared_ptr<const Stream>;  // It may be stuck when the test ends.
  return *stream;
}

std::unique_ptr<Collectives> on_gpu(Collectives::Options options) {
  unsetenv("NCCL_DEBUG");  // A rank must print nothing.
  setenv("NCCL_RAS_ENABLE", "0", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  // NCCL refuses two ranks on one GPU, unless it takes them for two machines.
  if (gpu_backend().count() < options.ranks) {
    setenv("NCCL_HOSTID", fmt::format("rank-{}", options.rank).c_str(), 1);
  }
  stream_of_this_rank() =
      gpu_backend().make_stream({Device::cuda, options.rank % gpu_backend().count()});
  return make_nccl_collectives(
      std::move(options), [](const Stream&) -> const farsync::Backend& { return gpu_backend(); });
}

std::unique_ptr<Collectives> with_staging(const Collectives::Options& options) {
  std::unique_ptr<Collectives> collectives = on_gpu(options);
  collectives->use(rank_stream());
  // So that no announcement is still in flight when a case begins.
  collectives->all_reduce({}, Reduction::sum, Timing::blocking).wait();
  return staged(std::move(collectives), options.while_waiting);
}

// Starting a real rank takes seconds.
Backend backend_that(decltype(Backend::make) make) {
  if (!gpus_are_mocked()) exit_unless_there_is_a_gpu();
  return {.name = "NCCL",
          .make = std::move(make),
          .on_gpu = true,
          .own_operations = 3,
          .most_ranks = 3,
          .short_deadline = Seconds{gpus_are_mocked() ? 0.8 : 10}};
}

}  // namespace

bool gpus_are_mocked() { return is_set("FARSYNC_MOCK_GPU"); }

const farsync::Backend& gpu_backend() {
  return gpus_are_mocked() ? mock_backend() : cuda_backend();
}

const Stream& rank_stream() { return *stream_of_this_rank(); }

const Backend& unstaged() {
  static const Backend kBackend = backend_that(on_gpu);
  return kBackend;
}

const std::vector<Backend>& backends() {
  static const std::vector<Backend> kBackends = {backend_that(with_staging)};
  return kBackends;
}

}  // namespace farsync::test
