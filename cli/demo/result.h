// What the trainer hands back once the run has finished.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace farsync::demo {

struct Result {
  double loss;         // On the held-out text, in nats per byte.
  std::string sample;  // Printable.
};

// A model may write any bytes. This puts U+FFFD in place of invalid UTF-8, and of the control
// characters other than newline and tab, which a terminal would obey.
std::string printable(std::string_view bytes);

// As the JSON object {"loss": ..., "sample": ...}.
void write_result(const Result& result, const std::filesystem::path& path);

}  // namespace farsync::demo
