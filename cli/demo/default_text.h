// What the demo trains on without --text: ten books of the King James Bible, a verse to a line.
#pragma once

#include <string_view>

namespace farsync::demo {

std::string_view default_text();

}  // namespace farsync::demo
