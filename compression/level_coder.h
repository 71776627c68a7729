// Packs the codes of a codec that has a rule into little more than their entropy, whether nearly
// all of the levels are zero or they take several bits each. docs/codecs.md has the format.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compression/codes.h"

namespace farsync {

// Appends to `out`. False if a rule could not have made these codes, and then `out` is of no use.
bool pack_levels(Codes<const std::byte> codes, std::vector<std::byte>& out);

// Fails, naming the cause, unless `packed` holds just so many blocks.
void unpack_levels(std::span<const std::byte> packed, Codes<std::byte> codes);

}  // namespace farsync
