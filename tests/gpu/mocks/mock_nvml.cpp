// A libnvidia-ml.so.1 for the GPUs of the mock driver. MOCK_NVML_FAULT says what is wrong: with
// the GPU whose number is in MOCK_NVML_GPU, or else with all of them.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

enum Result { kSuccess = 0, kNotStarted = 1, kNotSupported = 3, kNotFound = 6, kLost = 15 };
constexpr int kMismatch = 18;

struct Device {
  int number;
};

bool started = false;

bool has_fault(std::string_view name, const Device* device = nullptr) {
  const char *fault = std::getenv("MOCK_NVML_FAULT"), *gpu = std::getenv("MOCK_NVML_GPU");
  if (device != nullptr && gpu != nullptr && *gpu != '0' + device->number) return false;
  return fault != nullptr && fault == name;
}

int answer(const Device* device) {
  while (has_fault("hangs", device)) pause();
  if (has_fault("crashes", device)) std::raise(SIGSEGV);
  if (has_fault("keeps no figures", device)) return kNotSupported;
  return has_fault("lost", device) ? kLost : kSuccess;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
  std::puts("mock NVML: starting");  // As NVIDIA's libraries do when they are told to log.
  started = !has_fault("mismatch");
  return started ? kSuccess : kMismatch;
}

const char* nvmlErrorString(int result) {
  if (result == kMismatch) return "Driver/library version mismatch";
  return result == kLost ? "GPU is lost" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  std::snprintf(version, size, "580.82.07");
  return started ? kSuccess : kNotStarted;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, Device** device) {
  if (!started) return kNotStarted;
  if (!std::string_view(bus).starts_with("0000:")) return kNotFound;
  *device = new Device{static_cast<int>(std::strtol(bus + 5, nullptr, 16))};
  return kSuccess;
}

// Every GPU has had errors in its life, and corrected some since the driver was loaded.
int nvmlDeviceGetTotalEccErrors(Device* device, int uncorrected, int ever,
                                unsigned long long* count) {
  *count = ever != 0 ? 100 : 3;
  if (uncorrected != 0 && ever == 0) *count = has_fault("uncorrected", device) ? 2 : 0;
  return answer(device);
}

int nvmlDeviceGetRemappedRows(Device* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = 1;
  *uncorrected = 4;
  *pending = has_fault("remap pending", device) ? 1 : 0;
  *failed = has_fault("remap failed", device) ? 1 : 0;
  return answer(device);
}

int nvmlDeviceGetMemoryInfo(Device* device, unsigned long long* total_free_used) {
  total_free_used[0] = 85'000'000'000;
  total_free_used[1] = has_fault("in use", device) ? 20'000'000'000 : 84'000'000'000;
  total_free_used[2] = total_free_used[0] - total_free_used[1];
  return answer(device);
}
}
#pragma GCC visibility pop
