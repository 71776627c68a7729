#include "tests/device/gpu.h"

#include <cstdlib>
#include <string_view>

#include "core/error.h"
#include "device/cuda/runtime.h"

namespace farsync::test {

Stream the_gpu() try {
  return {Device::cuda, cuda_backend().count() - 1};
} catch (const Error& error) {
  constexpr int kSkipped = 77;
  const char* const required = std::getenv("FARSYNC_REQUIRE_GPU");
  fmt::print(stderr, "{}\n", error.what());
  std::_Exit(required != nullptr && std::string_view(required) == "1" ? 1 : kSkipped);
}

Hold::Hold(const Stream& stream, Seconds limit) : until_(monotonic_now() + limit) {
  using Wait = std::pair<std::future<void>, Time>;
  const auto wait = [](void* argument) {
    const std::unique_ptr<Wait> own(static_cast<Wait*>(argument));
    own->first.wait_until(own->second);
  };
  const cuda::Current current(stream);
  cuda::check(
      cudaLaunchHostFunc(cuda::handle_of(stream), wait, new Wait(release_.get_future(), until_)),
      stream, "hold a stream");
}

bool launches_are_asynchronous() {
  static const bool kAnswer = [] {
    Arrays arrays(the_gpu());
    const std::span values = arrays.put(std::vector<float>(2));
    const StridedRun one{.count = 1, .dimensions = 1, .axes = {{1, 1}}};
    const Stream& stream = arrays.workspace.stream();
    const Hold hold(stream, Seconds{2});
    for (int i = 0; i < 3; ++i) {
      arrays.workspace.backend().copy(stream, {values.data(), values.data() + 1, 4, true, one});
    }
    return !hold.expired();
  }();
  return kAnswer;
}

}  // namespace farsync::test
