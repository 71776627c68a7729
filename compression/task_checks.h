// Each fails, naming the cause, unless a task's parts fit together. None reads a task's memory.
#pragma once

#include <span>

#include "compression/kernels.h"

namespace farsync {

void check_task(const CaptureTask& task);
void check_task(const OfferTask& task);
void check_task(const AdoptTask& task);
void check_task(const MixTask& task);
void check_task(const MergeTask& task);

void check_whole_blocks(std::span<const float> anchor);

}  // namespace farsync
