// Gives a live run an order, and waits until it has been carried out.
#pragma once

#include <string>

#include "proto/messages.h"
#include "wan/security.h"

namespace farsync {

// `target` is the run's directory or its coordinator's address. Returns the coordinator's answer.
// If that restarts meanwhile, the order is given again.
std::string give_order(const std::string& target, const Message& order,
                       const Security& security = Security::from_environment());

}  // namespace farsync
