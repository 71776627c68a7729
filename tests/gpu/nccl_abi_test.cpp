// Holds farsync's own declarations of NCCL to the real header.

#include <doctest/doctest.h>
#include <nccl.h>

#include <cstring>
#include <type_traits>

#include "region_agent/collectives/nccl_library.h"

namespace farsync::nccl {
namespace {

// What a value is to a calling convention: a pointer, or so many bytes.
template <class T>
using Passed = std::conditional_t<std::is_pointer_v<T>, void*, char (*)[sizeof(T)]>;

template <class Returned, class... Arguments>
auto convention_of(Returned (*)(Arguments...)) -> Passed<Returned> (*)(Passed<Arguments>...) {
  return nullptr;
}

TEST_CASE("each function is called as nccl.h declares it") {
#define FARSYNC_COMPARE(name, ...)                                      \
  CHECK(std::is_same_v<decltype(convention_of(Pointer<__VA_ARGS__>{})), \
                       decltype(convention_of(&::name))>);
  FARSYNC_NCCL_FUNCTIONS(FARSYNC_COMPARE)
#undef FARSYNC_COMPARE
}

TEST_CASE("the constants are nccl.h's") {
  const auto same = [](auto ours, auto theirs) { return static_cast<int>(ours) == theirs; };
  CHECK((same(Result::success, ncclSuccess) && same(Result::in_progress, ncclInProgress)));
  CHECK((same(Op::sum, ncclSum) && same(Op::mean, ncclAvg)));
  CHECK((same(Op::min, ncclMin) && same(Op::max, ncclMax)));
  CHECK((same(Type::i8, ncclInt8) && same(Type::u8, ncclUint8)));
  CHECK((same(Type::i32, ncclInt32) && same(Type::i64, ncclInt64)));
  CHECK((same(Type::f16, ncclFloat16) && same(Type::bf16, ncclBfloat16)));
  CHECK((same(Type::f32, ncclFloat32) && same(Type::f64, ncclFloat64)));
}

TEST_CASE("the configuration is the start of nccl.h's, for a non-blocking communicator") {
  ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  theirs.size = sizeof(Config);
  theirs.version = NCCL_VERSION(2, 14, 0);
  theirs.blocking = 0;
  const Config ours;
  CHECK(std::memcmp(&ours, &theirs, sizeof ours) == 0);
}

}  // namespace
}  // namespace farsync::nccl
