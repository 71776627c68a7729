// From a command's RUN argument to the run that it means.
#pragma once

#include <memory>
#include <string>

#include "wan/security.h"

namespace farsync::cli {

struct TargetArguments {
  std::string name;
  Security security = Security::from_environment();
};

struct Target {
  std::string where;  // A run's directory, or its coordinator's HOST:PORT.
  Security security;
  std::shared_ptr<void> tunnel;  // What keeps that address open, if anything must.
};

Target reach(const TargetArguments& arguments);

}  // namespace farsync::cli
