#include "launch/doctor/nvml.h"

#include <dlfcn.h>

#include "core/error.h"

namespace farsync::doctor {
namespace {

constexpr int kSuccess = 0, kNotSupported = 3, kNoPermission = 4;  // nvmlReturn_t
constexpr int kCorrected = 0, kUncorrected = 1;                    // nvmlMemoryErrorType_t
constexpr int kVolatile = 0;                                       // nvmlEccCounterType_t

}  // namespace

template <class Result, class... Arguments>
Result Nvml::call(const char* name, Arguments... arguments) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) fail("this driver's NVML lacks {}", name);
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

// NVML numbers GPUs in its own order, and ignores CUDA_VISIBLE_DEVICES.
template <class... Arguments>
bool Nvml::ask(const Gpu& gpu, const char* name, Arguments... arguments) const {
  void* device = nullptr;
  int result = call("nvmlDeviceGetHandleByPciBusId_v2", gpu.bus.c_str(), &device);
  if (result == kSuccess) {
    result = call(name, device, arguments...);
    if (result == kNotSupported || result == kNoPermission) return false;
  }
  check(result, fmt::format("read GPU {} at {}", gpu.id, gpu.bus));
  return true;
}

void Nvml::check(int result, std::string_view action) const {
  if (result == kSuccess) return;
  fail("NVML cannot {}: {}", action, call<const char*>("nvmlErrorString", result));
}

Nvml::Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) fail("NVML cannot be loaded: {}", dlerror());
  check(call("nvmlInit_v2"), "start");
}

std::string Nvml::driver_version() const {
  char version[80] = {};
  check(call("nvmlSystemGetDriverVersion", version, unsigned{sizeof version}),
        "read the driver's version");
  return version;
}

std::optional<Nvml::EccErrors> Nvml::ecc_errors(const Gpu& gpu) const {
  EccErrors errors{};
  const auto read = [&](int kind, unsigned long long* count) {
    return ask(gpu, "nvmlDeviceGetTotalEccErrors", kind, kVolatile, count);
  };
  if (!read(kUncorrected, &errors.uncorrected)) return std::nullopt;
  read(kCorrected, &errors.corrected);
  return errors;
}

std::optional<Nvml::RemappedRows> Nvml::remapped_rows(const Gpu& gpu) const {
  RemappedRows rows{};
  const bool known = ask(gpu, "nvmlDeviceGetRemappedRows", &rows.corrected, &rows.uncorrected,
                         &rows.pending, &rows.failed);
  return known ? std::optional(rows) : std::nullopt;
}

std::optional<Nvml::Memory> Nvml::memory(const Gpu& gpu) const {
  Memory memory{};
  return ask(gpu, "nvmlDeviceGetMemoryInfo", &memory) ? std::optional(memory) : std::nullopt;
}

}  // namespace farsync::doctor
