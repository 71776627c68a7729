// NVIDIA's management library. It comes with the driver, so it is loaded at run time, and what
// farsync uses of nvml.h is declared here. It stays loaded and started.
#pragma once

#include <optional>
#include <string>

#include "region_agent/gpu_discovery.h"

namespace farsync::doctor {

class Nvml {
 public:
  struct EccErrors {  // Since the driver was loaded.
    unsigned long long corrected, uncorrected;
  };
  struct RemappedRows {
    unsigned corrected, uncorrected, pending, failed;
  };
  struct Memory {  // nvmlMemory_t
    unsigned long long total, free, used;
  };

  Nvml();

  std::string driver_version() const;

  // Each is empty if the GPU does not keep that figure, or does not show it to this process.
  std::optional<EccErrors> ecc_errors(const Gpu& gpu) const;
  std::optional<RemappedRows> remapped_rows(const Gpu& gpu) const;
  std::optional<Memory> memory(const Gpu& gpu) const;

 private:
  // The arguments must have the very types that nvml.h gives them.
  template <class Result = int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const;

  template <class... Arguments>
  bool ask(const Gpu& gpu, const char* name, Arguments... arguments) const;

  void check(int result, std::string_view action) const;

  void* library_;
};

}  // namespace farsync::doctor
