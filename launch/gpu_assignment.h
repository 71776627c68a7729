// Which of a machine's GPUs each node gets, as the value of its CUDA_VISIBLE_DEVICES. A node's
// ranks all see its GPUs, so that `cuda:LOCAL_RANK` is right and NCCL can go straight between them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "region_agent/gpu_discovery.h"

namespace farsync {

// By the name of each GPU region, then by node.
using GpuAssignment = std::map<std::string, std::vector<std::string>>;

// For a whole run on one machine. Each rank has a GPU to itself, except that a region of one rank
// shares the least used when none is free. Refuses a run for which there are too few.
GpuAssignment assign_gpus(std::span<const RegionSettings> regions, const Gpus& gpus);

// What to tell a user whose CPU region was perhaps meant for these GPUs. Empty if there are none.
std::string hidden_gpus_hint(std::string_view region, const Gpus& gpus);

// With this machine's GPUs. If no region wants one, the driver is left alone.
GpuAssignment assign_local_gpus(std::span<const RegionSettings> regions);

// For one node with this machine to itself. That of a CPU region gets none.
std::string assign_node_gpus(const std::string& region, DeviceKind device, int ranks);

// For a rank of a CPU region that exits as Python does on an exception. A script that asks for a
// hidden GPU fails so, before it reaches the agent.
std::string with_gpu_hint(const std::string& failure, std::string_view region);

}  // namespace farsync
