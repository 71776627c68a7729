// Signals, as people know them.
#pragma once

#include <fmt/core.h>

#include <cstring>
#include <string>

namespace farsync {

inline std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

}  // namespace farsync
