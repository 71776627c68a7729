#include "cli/target.h"

namespace farsync::cli {

Target reach(const TargetArguments& arguments) { return {arguments.name, arguments.security}; }

}  // namespace farsync::cli
