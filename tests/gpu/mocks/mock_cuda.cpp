// A libcuda.so.1 that only lists GPUs: those named in MOCK_GPUS, with commas between them.
// MOCK_CUDA_VERSION is the version that it serves, and MOCK_CUDA_ERROR an error to start with.

#include <cstdio>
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

int number_in(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : otherwise;
}

struct Gpu {
  std::size_t number;
  std::string model;
};

// The UUID of GPU 3 is GPU-3, and it is on bus 3.
std::vector<Gpu> visible_gpus() {
  std::vector<Gpu> all, visible;
  for (const std::string& model : list_in("MOCK_GPUS")) all.push_back({all.size(), model});
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) return all;
  for (const std::string& entry : list_in("CUDA_VISIBLE_DEVICES")) {
    std::size_t index = all.size();
    std::istringstream(entry.substr(entry.starts_with("GPU-") ? 4 : 0)) >> index;
    if (index >= all.size()) break;
    visible.push_back(all[index]);
  }
  return visible;
}

std::vector<Gpu> gpus;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  gpus = visible_gpus();
  return number_in("MOCK_CUDA_ERROR", gpus.empty() ? kNoDevice : kSuccess);
}

int cuDriverGetVersion(int* version) {
  *version = number_in("MOCK_CUDA_VERSION", 20'010);
  return kSuccess;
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
  name[gpus.at(device).model.copy(name, size - 1)] = '\0';
  return kSuccess;
}

int cuDeviceGetPCIBusId(char* bus, int size, int device) {
  std::snprintf(bus, size, "0000:%02zX:00.0", gpus.at(device).number);
  return kSuccess;
}
}
#pragma GCC visibility pop
