// A simulated GPU's memory. Its addresses are pages that cannot be touched, so the host crashes if
// it tries. The bytes are elsewhere, and copies and kernels reach them through `reach`.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace farsync::test::simulated {

// For what a GPU would answer with a fault or with wrong bytes. Any thread may meet one.
[[noreturn]] void fault(std::string_view what);

inline constexpr int kPinned = -1;  // In place of a GPU's index.

// The runtime's lock guards all of these. New memory is full of rubbish.
void* allocate(std::size_t bytes, int device);
void release(void* data);

// None for the host's ordinary memory.
std::optional<int> device_holding(const void* data);

// Faults unless all the bytes are in one allocation, and so aligned.
std::byte* reach(const void* data, std::size_t bytes, std::size_t alignment = 1);

}  // namespace farsync::test::simulated
