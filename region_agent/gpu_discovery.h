// Which GPUs this process may use, as NVIDIA's driver lists them. The driver is loaded at run time,
// so this needs no CUDA toolkit. Asking starts it, but takes no memory on any GPU.
#pragma once

#include <string>
#include <vector>

namespace farsync {

struct Gpu {
  std::string id;  // What selects it in another process's CUDA_VISIBLE_DEVICES.
  std::string model;
  std::string bus;  // Its PCI address.
};

struct Gpus {
  std::vector<Gpu> visible;  // By their ordinals.
  std::string why_none;
  bool driver_failed = false;  // There is one, and it did more than find no GPU.
  int cuda_version = 0;        // The latest that the driver serves: 12'080 is 12.8.
};

inline constexpr const char* kVisibleDevices = "CUDA_VISIBLE_DEVICES";

// It respects that variable. A machine with no GPU or no driver is not an error.
Gpus discover_gpus();

// "8 x NVIDIA H200", or why there is none.
std::string inventory(const Gpus& gpus);

}  // namespace farsync
