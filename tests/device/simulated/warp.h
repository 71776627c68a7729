// A warp on the host, in place of device/cuda/warp.cuh. Each of its 32 lanes is a fibre that runs
// the program until it needs the others' values.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "tests/device/simulated/memory.h"

namespace farsync::test::simulated {

class Warp {
 public:
  // Faults if the lanes of a warp do not make the same calls of `max` and `sum`.
  static void run(std::int64_t warps, const std::function<void(const Warp&)>& program);

  std::int64_t index() const { return index_; }
  int lane() const { return lane_; }

  std::uint32_t max(std::uint32_t own) const { return meet(Meeting::max, own); }
  std::uint32_t sum(std::uint32_t own) const { return meet(Meeting::sum, own); }

  template <class T>
  T load(const T* from) const {
    T value;
    std::memcpy(&value, reach(from, sizeof(T), alignof(T)), sizeof(T));
    return value;
  }

  template <class T>
  void store(T* to, const T& value) const {
    std::memcpy(reach(to, sizeof(T), alignof(T)), &value, sizeof(T));
  }

  void atomic_add(std::uint64_t* to, std::uint64_t value) const { store(to, load(to) + value); }

 private:
  enum class Meeting { max, sum, exit };
  struct Lanes;

  Warp(std::int64_t index, int lane) : index_(index), lane_(lane) {}

  static Lanes& lanes();
  static void run_lane(int lane);
  std::uint32_t meet(Meeting meeting, std::uint32_t own) const;

  std::int64_t index_;
  int lane_;
};

// What `kernel_of` points to here. It copies its argument, as a launch does.
using Kernel = std::function<void(const Warp&)> (*)(const void* program);

}  // namespace farsync::test::simulated
