// HTML pages that need nothing else: each holds its data, its style, Chart.js and charts.js.
#pragma once

#include <string>
#include <string_view>

namespace farsync {

// `script` draws the page from the constant `data`, whose value is `json`. The page's policy
// forbids it to load anything.
std::string whole_page(std::string_view script, std::string_view json);

}  // namespace farsync
