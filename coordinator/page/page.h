// HTML pages that need nothing else: each holds its data, its style, Chart.js and charts.js.
#pragma once

#include <string>
#include <string_view>

namespace farsync {

// A live page may ask its own server for data. Neither may load anything else.
enum class Page { saved, live };
std::string policy_of(Page kind);

// `script` draws the page from the constant `data`, whose value is `json`.
std::string whole_page(std::string_view script, std::string_view json, Page kind = Page::saved);

}  // namespace farsync
