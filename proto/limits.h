// How much the parts of a message or a record may hold. docs/limits.md has the whole table.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "proto/frame.h"

namespace farsync {

inline constexpr std::size_t kMaxReasonBytes = 16 << 10;  // Of a reason, a notice or a warning.
inline constexpr std::size_t kMaxMetricNameBytes = 256;
inline constexpr std::size_t kMaxAddressBytes = 16 << 10;

// Of a model's description, and of a region's addresses together. It leaves room in the frame for
// what the coordinator puts around them.
inline constexpr std::size_t kMaxListingBytes = kMaxControlBytes - (1 << 20);

// Fails, naming the limit, if a list in a control part is too long or a string too large. It
// allocates next to nothing, whereas Protobuf makes an object of a hundred bytes out of any two.
void check_limits(Medium medium, std::string_view control);

// Words for people are cut to fit, since an error that cannot be sent helps nobody.
std::string cut_to_fit(std::string_view text);

}  // namespace farsync
