// A libcuda.so.1 that only lists GPUs: those named in MOCK_GPUS, with commas between them.

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

enum Result { kSuccess = 0, kNotInitialised = 3, kNoDevice = 100, kInvalidDevice = 101 };

std::vector<std::string> list_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream text(value != nullptr ? value : "");
  std::vector<std::string> entries;
  for (std::string entry; std::getline(text, entry, ',');) entries.push_back(entry);
  return entries;
}

// The UUID of GPU 3 is GPU-3.
std::vector<std::string> visible_gpus() {
  std::vector<std::string> all = list_in("MOCK_GPUS"), visible;
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) return all;
  for (const std::string& entry : list_in("CUDA_VISIBLE_DEVICES")) {
    std::size_t index = all.size();
    std::istringstream(entry.substr(entry.starts_with("GPU-") ? 4 : 0)) >> index;
    if (index >= all.size()) break;
    visible.push_back(all[index]);
  }
  return visible;
}

std::vector<std::string> gpus;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  gpus = visible_gpus();
  return gpus.empty() ? kNoDevice : kSuccess;
}

int cuGetErrorString(int result, const char** text) {
  *text = result == kNoDevice ? "no CUDA-capable device is detected" : nullptr;
  return kSuccess;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus.size());
  return gpus.empty() ? kNotInitialised : kSuccess;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < std::ssize(gpus) ? kSuccess : kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int device) {
  name[gpus.at(device).copy(name, size - 1)] = '\0';
  return kSuccess;
}
}
#pragma GCC visibility pop
