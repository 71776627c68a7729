#include "region_agent/collectives/ucx_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "core/error.h"

namespace farsync::collectives {
namespace {

// Each gives way to the user's own setting.
constexpr std::pair<const char*, const char*> kDefaults[] = {
    {"UCX_HANDLE_ERRORS", "none"},  // SIGSEGV, SIGBUS, SIGILL and SIGFPE
    {"UCX_DEBUG_SIGNO", "0"},       // SIGHUP
    {"UCX_MEM_EVENTS", "n"},        // Hooks in mmap and malloc
    {"UCX_LOG_LEVEL", "fatal"},     // Its errors reach the caller as ours.
    {"UCX_LOG_FILE", "stderr"},
};

void* open_quietly() {
  std::vector<const char*> added;
  for (const auto& [name, value] : kDefaults) {
    if (std::getenv(name) == nullptr && setenv(name, value, 0) == 0) added.push_back(name);
  }
  void* library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
  for (const char* name : added) unsetenv(name);
  if (library == nullptr) fail("a region of several ranks needs UCX (libucx0): {}", dlerror());
  return library;
}

template <class Function>
Function find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fail("the installed UCX lacks {}: farsync needs 1.13 or later", name);
  return reinterpret_cast<Function>(function);
}

UcxLibrary load() {
  void* library = open_quietly();
#define FARSYNC_FIND(name) find<decltype(&::name)>(library, #name),
  return {FARSYNC_UCX_FUNCTIONS(FARSYNC_FIND)};
#undef FARSYNC_FIND
}

}  // namespace

const UcxLibrary& load_ucx() {
  static const UcxLibrary kLibrary = load();
  return kLibrary;
}

}  // namespace farsync::collectives
