// The state of each GPU's memory, as NVML has it.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/units.h"
#include "launch/doctor/checks.h"
#include "launch/doctor/nvml.h"

namespace farsync::doctor {
namespace {

// The driver itself keeps about a hundredth.
constexpr double kLeastFreeShare = 0.9;

// One figure of every GPU that has it.
template <class Figure>
class Readings {
 public:
  Readings(const Patient& patient, std::optional<Figure> (Nvml::*read)(const Gpu&) const) {
    const Nvml nvml;
    for (const Gpu& gpu : patient.gpus) {
      if (const std::optional<Figure> figure = (nvml.*read)(gpu)) all.emplace_back(gpu, *figure);
    }
    coverage = fmt::format("{} of {} GPUs read", all.size(), patient.gpus.size());
  }

  // "GPU 3 at 0000:0B:00.0 has ...", for each of which `fault` has something to say.
  std::string faults(const std::function<std::string(const Figure&)>& fault) const {
    std::vector<std::string> clauses;
    for (const auto& [gpu, figure] : all) {
      const std::string text = fault(figure);
      if (!text.empty()) clauses.push_back(fmt::format("GPU {} at {} {}", gpu.id, gpu.bus, text));
    }
    return fmt::format("{}", fmt::join(clauses, "; "));
  }

  std::vector<std::pair<Gpu, Figure>> all;
  std::string coverage;
};

}  // namespace

Finding check_ecc(const Patient& patient) {
  const Readings readings(patient, &Nvml::ecc_errors);
  if (readings.all.empty()) return skipped("these GPUs have no ECC, or it is off");

  const std::string faults = readings.faults([](const Nvml::EccErrors& errors) {
    if (errors.uncorrected == 0) return std::string();
    return fmt::format("has an uncorrected ECC error count of {}", errors.uncorrected);
  });
  if (!faults.empty()) {
    return failed(faults,
                  "reset that GPU with `nvidia-smi --gpu-reset`, or reboot the node; replace the "
                  "node if the errors come back");
  }
  unsigned long long corrected = 0;
  for (const auto& [gpu, errors] : readings.all) corrected += errors.corrected;
  return passed(
      fmt::format("no uncorrected error and {} corrected, with {}", corrected, readings.coverage));
}

Finding check_remapped_rows(const Patient& patient) {
  const Readings readings(patient, &Nvml::remapped_rows);
  if (readings.all.empty()) return skipped("these GPUs do not report them");

  const std::string worn_out = readings.faults([](const Nvml::RemappedRows& rows) {
    return rows.failed != 0 ? "has failed to remap a bad row of its memory" : "";
  });
  if (!worn_out.empty()) return failed(worn_out, "replace the node: no reset repairs that GPU");

  const std::string pending = readings.faults([](const Nvml::RemappedRows& rows) {
    return rows.pending != 0 ? "has a bad row of memory that waits to be remapped" : "";
  });
  if (!pending.empty()) {
    return failed(pending, "reset that GPU with `nvidia-smi --gpu-reset`, or reboot the node");
  }
  unsigned remapped = 0;
  for (const auto& [gpu, rows] : readings.all) remapped += rows.corrected + rows.uncorrected;
  return passed(
      fmt::format("{} remapped and none pending or failed, with {}", remapped, readings.coverage));
}

Finding check_gpu_memory(const Patient& patient) {
  const Readings readings(patient, &Nvml::memory);
  if (readings.all.empty()) return skipped("these GPUs do not report it");

  const std::string faults = readings.faults([](const Nvml::Memory& memory) {
    if (memory.free >= kLeastFreeShare * memory.total) return std::string();
    return fmt::format("has only {} of {} free", format_bytes(memory.free),
                       format_bytes(memory.total));
  });
  if (!faults.empty()) {
    return failed(faults, "end the processes that hold it, which `nvidia-smi` lists");
  }
  unsigned long long least = readings.all.front().second.free;
  for (const auto& [gpu, memory] : readings.all) least = std::min(least, memory.free);
  return passed(fmt::format("{} or more free, with {}", format_bytes(least), readings.coverage));
}

}  // namespace farsync::doctor
