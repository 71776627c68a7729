// The mock NCCL's arithmetic. Like the real one's, it is not the host's: it starts from the last
// rank, rounds after each addition, and scales a mean's terms first.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "compression/arithmetic.h"
#include "region_agent/collectives/nccl_library.h"

namespace farsync::test {

// As a GPU adds.
template <class T>
T wrapping_sum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    __builtin_add_overflow(a, b, &a);
    return a;
  } else {
    return a + b;
  }
}

inline std::size_t bytes_of(nccl::Type type) {
  constexpr std::size_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return kBytes[static_cast<int>(type)];
}

template <class T, class Widen = std::identity, class Narrow = std::identity>
void mock_reduce_as(std::span<const std::byte> all, std::span<std::byte> out, nccl::Op op,
                    Widen widen = {}, Narrow narrow = {}) {
  const std::size_t count = out.size() / sizeof(T), ranks = all.size() / out.size();
  for (std::size_t i = 0; i < count; ++i) {
    const auto term = [&](std::size_t rank) -> T {
      const T value = reinterpret_cast<const T*>(all.data())[rank * count + i];
      return op == nccl::Op::mean ? T(narrow(widen(value) * (1.0 / ranks))) : value;
    };
    T result = term(ranks - 1);
    for (std::size_t rank = ranks - 1; rank-- > 0;) {
      const T next = term(rank);
      const auto a = widen(result), b = widen(next);
      result = narrow(op == nccl::Op::min   ? std::min(a, b)
                      : op == nccl::Op::max ? std::max(a, b)
                                            : wrapping_sum(a, b));
    }
    reinterpret_cast<T*>(out.data())[i] = result;
  }
}

// `all` holds each rank's counterpart of `out`.
inline void mock_reduce(std::span<const std::byte> all, std::span<std::byte> out, nccl::Type type,
                        nccl::Op op) {
  using enum nccl::Type;
  using namespace arithmetic;
  switch (type) {
    case i8: return mock_reduce_as<std::int8_t>(all, out, op);
    case u8: return mock_reduce_as<std::uint8_t>(all, out, op);
    case i32: return mock_reduce_as<std::int32_t>(all, out, op);
    case i64: return mock_reduce_as<std::int64_t>(all, out, op);
    case f32: return mock_reduce_as<float>(all, out, op);
    case f64: return mock_reduce_as<double>(all, out, op);
    case f16: return mock_reduce_as<std::uint16_t>(all, out, op, from_f16, to_f16);
    case bf16: return mock_reduce_as<std::uint16_t>(all, out, op, from_bf16, to_bf16);
  }
}

}  // namespace farsync::test
