// The doctor's checks. One that throws has failed, and gets the remedy beside it in doctor.cpp.
#pragma once

#include <fmt/format.h>

#include "launch/doctor/doctor.h"
#include "region_agent/gpu_discovery.h"

namespace farsync::doctor {

// The expectations, with what they leave open settled by a look at the machine.
struct Patient {
  Expectations expected;
  DeviceKind device = DeviceKind::cpu;
  int ranks = 1;
  Gpus found;
  std::vector<Gpu> gpus;  // Those that `farsync node` would take. None if there are too few.

  bool on_cpu() const { return device == DeviceKind::cpu; }
};

inline Finding passed(std::string detail) { return {Finding::State::passed, std::move(detail)}; }
inline Finding skipped(std::string reason) { return {Finding::State::skipped, std::move(reason)}; }
inline Finding failed(std::string detail, std::string remedy) {
  return {Finding::State::failed, std::move(detail), std::move(remedy)};
}

// gpu_software.cpp
Finding check_driver(const Patient& patient);
Finding check_gpus(const Patient& patient);
Finding check_nccl(const Patient& patient);

// Loads the system's NCCL, or else the one that came with PyTorch.
void load_nccl();

// gpu_health.cpp
Finding check_ecc(const Patient& patient);
Finding check_remapped_rows(const Patient& patient);
Finding check_gpu_memory(const Patient& patient);

// host.cpp
Finding check_host_memory(const Patient& patient);
Finding check_shared_memory(const Patient& patient);
Finding check_disk(const Patient& patient);
Finding check_file_limits(const Patient& patient);

// link.cpp
Finding check_coordinator(const Patient& patient);

}  // namespace farsync::doctor
