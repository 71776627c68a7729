#include "region_agent/collectives/nccl_library.h"

#include <dlfcn.h>

#include "core/error.h"

namespace farsync::nccl {
namespace {

// Non-blocking communicators came with 2.14.
constexpr int kOldest = 21'400;

void* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fail("this NCCL lacks {}: farsync needs 2.14 or later", name);
  return function;
}

Library open() {
  // Whatever its path, a loaded library of this name is found before any file is.
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail("a region of several GPUs needs NCCL, from PyTorch or in LD_LIBRARY_PATH: {}", dlerror());
  }
#define FARSYNC_FIND(name, ...) reinterpret_cast<decltype(Library::name)>(find(library, #name)),
  const Library nccl{FARSYNC_NCCL_FUNCTIONS(FARSYNC_FIND)};
#undef FARSYNC_FIND
  int version = 0;
  nccl.check(nccl.ncclGetVersion(&version));
  if (version < kOldest) {
    fail("this NCCL is 2.{}: farsync needs 2.14 or later", version / 100 % 100);
  }
  return nccl;
}

}  // namespace

void Library::check(Result result) const {
  if (result == Result::success || result == Result::in_progress) return;
  const std::string_view details = ncclGetLastError(nullptr);
  const bool shares_a_gpu = details.starts_with("Duplicate GPU");
  fail("NCCL says: {}{}{}{}", ncclGetErrorString(result), details.empty() ? "" : ": ", details,
       shares_a_gpu ? "; put each rank's model on cuda:LOCAL_RANK" : "");
}

const Library& load() {
  static const Library kLibrary = open();
  return kLibrary;
}

}  // namespace farsync::nccl
