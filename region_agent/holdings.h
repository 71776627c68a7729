// A rank's tensors, which the agent borrows from the trainer's streams for its own.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/workspace.h"
#include "region_agent/held_tensor.h"

namespace farsync {

// Where a rank's share of the anchor belongs: on its GPU if any tensor is there. Refuses two GPUs.
Stream device_of(std::span<const HeldTensor> tensors);

class Holdings {
 public:
  Holdings(std::vector<HeldTensor> tensors, Workspace& workspace);

  // In the layout's order, and never resized. Those on the GPU have the workspace's stream.
  std::span<const HeldTensor> tensors() const { return tensors_; }

  // Takes the memory, strides and stream of a tensor that is otherwise as it was.
  void move(const HeldTensor& tensor);

  // Gives every tensor on the GPU this stream.
  void set_stream(void* handle);

  // What `work` enqueues on the workspace's stream comes after all that the trainer has enqueued,
  // and before all that it will. The host waits for neither.
  void borrow(const std::function<void()>& work) const;

  // Copies the synchronised tensors, each on its own device, and then restores them.
  void set_aside();
  void put_back();

 private:
  void take_over(std::size_t index);

  Workspace& workspace_;
  std::vector<HeldTensor> tensors_;
  std::vector<Stream> trainers_;  // Each tensor's stream, as the trainer gave it.
  std::vector<Memory> aside_;
};

}  // namespace farsync
