#include "region_agent/gpu_discovery.h"

#include <dlfcn.h>

#include <cstdlib>
#include <sstream>

#include "core/error.h"
#include "core/words.h"

namespace farsync {
namespace {

// It stays loaded, since it has threads of its own.
class Driver {
 public:
  Driver() {
    if (library_ == nullptr) fail("there is no NVIDIA driver (libcuda.so.1)");
  }

  // The arguments must have the very types that cuda.h gives them.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int result = find<Arguments...>(name)(arguments...);
    if (result == 0) return;
    const char* text = nullptr;
    find<int, const char**>("cuGetErrorString")(result, &text);
    const char* visible = std::getenv(kVisibleDevices);
    fail("{}the NVIDIA driver says: {} (error {})",
         visible != nullptr ? fmt::format("with {}={:?} ", kVisibleDevices, visible) : "",
         text != nullptr ? text : "it cannot start", result);
  }

 private:
  template <class... Arguments>
  auto find(const char* name) const -> int (*)(Arguments...) {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail("the NVIDIA driver lacks {}", name);
    return reinterpret_cast<int (*)(Arguments...)>(function);
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
};

// The driver numbers the entries of CUDA_VISIBLE_DEVICES in order, up to the first that is wrong.
std::string id_of(int ordinal) {
  const char* visible = std::getenv(kVisibleDevices);
  if (visible == nullptr) return std::to_string(ordinal);
  std::istringstream entries(visible);
  std::string entry;
  for (int i = 0; i <= ordinal; ++i) std::getline(entries, entry, ',');
  return std::string(trim(entry));
}

}  // namespace

Gpus discover_gpus() try {
  const Driver driver;
  int count = 0;
  driver.call("cuInit", 0U);
  driver.call("cuDeviceGetCount", &count);
  if (count == 0) fail("the NVIDIA driver finds none");

  Gpus gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    char model[256] = {};
    driver.call("cuDeviceGet", &device, ordinal);
    driver.call("cuDeviceGetName", model, int{sizeof model - 1}, device);
    gpus.visible.push_back({id_of(ordinal), model});
  }
  return gpus;
} catch (const Error& error) {
  return {.why_none = error.what()};
}

}  // namespace farsync
