// A timed all-reduce among the node's ranks, by the code that a run uses, with every sum verified.
#pragma once

#include "device/backend.h"
#include "launch/doctor/checks.h"

namespace farsync::doctor {

// Each rank is a probe. On CPUs there are two, whatever the node is to have.
Finding check_collective(const Patient& patient);

Finding try_all_reduce(const Patient& patient, std::int64_t values,
                       const Backend& (*backends)(const Stream&));

}  // namespace farsync::doctor
