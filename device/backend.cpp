#include "device/backend.h"

#include <algorithm>
#include <thread>

#include "core/error.h"

namespace farsync {

// A device's own wait could not be given up, so this one polls. Its naps are a share of the time
// waited so far, which keeps a short wait short and a long one cheap.
void Event::wait(const WhileWaiting& while_waiting) const {
  constexpr Seconds kShortestNap{20e-6}, kLongestNap{1e-3}, kAskEvery{0.1};
  const Time start = monotonic_now();
  for (Time asked = start; !reached();) {
    const Time now = monotonic_now();
    if (while_waiting && now - asked >= kAskEvery) {
      while_waiting();
      asked = now;
    }
    std::this_thread::sleep_for(std::clamp((now - start) / 8, kShortestNap, kLongestNap));
  }
}

const Backend& backend_of(const Stream& stream) {
  if (stream.on_host()) return host_backend();
  const Backend& backend = cuda_backend();
  if (stream.index < 0 || stream.index >= backend.count()) {
    refuse("there is no {}: the last GPU that this process sees is cuda:{}", name_of(stream),
           backend.count() - 1);
  }
  return backend;
}

std::string name_of(const Stream& stream) {
  return stream.on_host() ? "cpu" : fmt::format("cuda:{}", stream.index);
}

}  // namespace farsync
