#include "region_agent/holdings.h"

#include <algorithm>
#include <set>

#include "core/error.h"

namespace farsync {
namespace {

bool same_device(const Stream& a, const Stream& b) {
  return a.device == b.device && a.index == b.index;
}

}  // namespace

Stream device_of(std::span<const HeldTensor> tensors) {
  const HeldTensor* first = nullptr;
  for (const HeldTensor& tensor : tensors) {
    if (tensor.memory.stream.on_host()) continue;
    if (first == nullptr) first = &tensor;
    if (!same_device(tensor.memory.stream, first->memory.stream)) {
      refuse("`{}` is on {} and `{}` is on {}: a rank has one GPU, so start a rank for each",
             first->spec.label(), name_of(first->memory.stream), tensor.spec.label(),
             name_of(tensor.memory.stream));
    }
  }
  return first != nullptr ? first->memory.stream : Stream{};
}

Holdings::Holdings(std::vector<HeldTensor> tensors, Workspace& workspace)
    : workspace_(workspace), tensors_(std::move(tensors)), trainers_(tensors_.size()) {
  std::ranges::sort(tensors_, canonically_before, &HeldTensor::spec);
  for (std::size_t i = 0; i < tensors_.size(); ++i) take_over(i);
}

void Holdings::take_over(std::size_t index) {
  trainers_[index] = tensors_[index].memory.stream;
  tensors_[index].set_stream(workspace_.stream().handle);
}

void Holdings::move(const HeldTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  const auto held = std::ranges::lower_bound(tensors_, spec, canonically_before, &HeldTensor::spec);
  if (held == tensors_.end() || canonically_before(spec, held->spec)) {
    refuse("cannot move `{}`: no {} tensor has that name", spec.label(), name_of(spec.kind));
  }
  if (spec.shape != held->spec.shape || tensor.slice != held->slice ||
      tensor.memory.type != held->memory.type) {
    refuse("cannot move `{}`: its shape, slice or type is not what it was", spec.label());
  }
  if (!same_device(tensor.memory.stream, held->memory.stream)) {
    refuse("cannot move `{}` from {} to {}: put the model on its device before joining",
           spec.label(), name_of(held->memory.stream), name_of(tensor.memory.stream));
  }
  held->memory = tensor.memory;
  held->strides = tensor.strides;
  take_over(held - tensors_.begin());
}

void Holdings::set_stream(void* handle) {
  for (Stream& stream : trainers_) stream.handle = handle;
}

void Holdings::borrow(const std::function<void()>& work) const {
  std::set<void*> handles;
  for (const Stream& stream : trainers_) {
    if (!stream.on_host()) handles.insert(stream.handle);
  }
  const Backend& backend = workspace_.backend();
  const Stream& own = workspace_.stream();
  for (void* handle : handles) backend.record({own.device, own.index, handle}).precede(own);
  work();
  const Event done = backend.record(own);
  for (void* handle : handles) done.precede({own.device, own.index, handle});
}

void Holdings::set_aside() {
  aside_.clear();
  borrow([this] {
    for (const HeldTensor& tensor : tensors_) {
      if (!is_synchronised(tensor.spec.kind)) break;
      const Buffer& memory = tensor.memory;
      aside_.push_back(backend_of(memory.stream).allocate(memory.stream, memory.bytes()));
      tensor.whole().read({aside_.back().get(), memory.count, memory.type});
    }
  });
}

void Holdings::put_back() {
  borrow([this] {
    for (std::size_t i = 0; i < aside_.size(); ++i) {
      const Buffer& memory = tensors_[i].memory;
      tensors_[i].whole().write({aside_[i].get(), memory.count, memory.type});
    }
  });
  workspace_.wait();
  aside_.clear();
}

}  // namespace farsync
