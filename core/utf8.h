// Names go into JSON and safetensors headers, which hold nothing but UTF-8.
#pragma once

#include <string_view>

namespace farsync {

bool is_utf8(std::string_view text);

}  // namespace farsync
