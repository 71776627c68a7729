// Exporting a model in the safetensors format (github.com/huggingface/safetensors).
#pragma once

#include <string>

#include "store/disk.h"
#include "store/snapshot.h"

namespace farsync {

// Writes the tensors of one part, where "" is the model itself, and returns how many. A tied tensor
// is written under each of its names. The file appears whole or not at all.
std::size_t write_safetensors(const Snapshot& snapshot, const std::string& part, Disk& disk,
                              const std::string& name);

}  // namespace farsync
