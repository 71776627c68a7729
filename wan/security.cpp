#include "wan/security.h"

#include <cstdlib>

namespace farsync {

Security Security::from_environment() {
  const char* credentials = std::getenv("FARSYNC_CREDENTIALS");
  const char* insecure = std::getenv("FARSYNC_INSECURE");
  return {credentials == nullptr ? "" : credentials,
          insecure != nullptr && std::string_view(insecure) == "1"};
}

}  // namespace farsync
