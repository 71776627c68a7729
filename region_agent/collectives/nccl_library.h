// NCCL, loaded at first use: it is too large to ship, and a process should have only one copy.
//
// What farsync uses of it is declared here, so that building needs no NCCL either. Where nccl.h is
// at hand, tests/gpu/nccl_abi_test.cpp holds these declarations to it.
#pragma once

#include <climits>
#include <cstddef>

namespace farsync::nccl {

enum class Result : int { success = 0, in_progress = 7 };
enum class Op : int { sum = 0, max = 2, min = 3, mean = 4 };
enum class Type : int { i8 = 0, u8 = 1, i32 = 2, i64 = 4, f16 = 6, f32 = 7, f64 = 8, bf16 = 9 };

struct UniqueId {
  char bytes[128];
};

// As much of it as version 2.14 had. NCCL gives what has been added since its defaults.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xcafe'beef;
  unsigned version = 21'400;
  int blocking = 0;
  int unset = INT_MIN;
};

using Comm = void*;
using std::size_t;

// The last argument of each operation is a cudaStream_t.
#define FARSYNC_NCCL_FUNCTIONS(X)                                                 \
  X(ncclGetVersion, Result(int*))                                                 \
  X(ncclGetErrorString, const char*(Result))                                      \
  X(ncclGetLastError, const char*(Comm))                                          \
  X(ncclGetUniqueId, Result(UniqueId*))                                           \
  X(ncclCommInitRankConfig, Result(Comm*, int, UniqueId, int, Config*))           \
  X(ncclCommGetAsyncError, Result(Comm, Result*))                                 \
  X(ncclCommFinalize, Result(Comm))                                               \
  X(ncclCommDestroy, Result(Comm))                                                \
  X(ncclCommAbort, Result(Comm))                                                  \
  X(ncclGroupStart, Result())                                                     \
  X(ncclGroupEnd, Result())                                                       \
  X(ncclAllReduce, Result(const void*, void*, size_t, Type, Op, Comm, void*))     \
  X(ncclReduceScatter, Result(const void*, void*, size_t, Type, Op, Comm, void*)) \
  X(ncclAllGather, Result(const void*, void*, size_t, Type, Comm, void*))         \
  X(ncclBroadcast, Result(const void*, void*, size_t, Type, int, Comm, void*))    \
  X(ncclSend, Result(const void*, size_t, Type, int, Comm, void*))                \
  X(ncclRecv, Result(void*, size_t, Type, int, Comm, void*))

template <class Function>
using Pointer = Function*;

struct Library {
#define FARSYNC_DECLARE(name, ...) Pointer<__VA_ARGS__> name;
  FARSYNC_NCCL_FUNCTIONS(FARSYNC_DECLARE)
#undef FARSYNC_DECLARE

  // Fails with NCCL's reason, unless that is a success or on its way to one.
  void check(Result result) const;
};

// The copy that the process has loaded already, as PyTorch does, or else the system's. It stays.
const Library& load();

}  // namespace farsync::nccl
