// Run files. The input is the text, and then overrides as for `--set`, each after a zero byte.
#include "core/run_file.h"

#include <nlohmann/json.hpp>

#include "tests/fuzz/target.h"

namespace farsync::fuzz {

void test_one(std::string_view input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  std::vector<std::string> overrides;
  for (const char each : input.substr(text.size())) {
    if (each == '\0') {
      overrides.emplace_back();
    } else {
      overrides.back() += each;
    }
  }

  RunFile run;
  try {
    run = parse_run_file(text, "fuzz.toml", overrides);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(error.cause() == Error::Cause::bad_input, "a wrong run file is the input's fault");
    require(message.starts_with("fuzz.toml") || message.starts_with("--set "),
            "a refusal starts with its place");
    return;
  }
  require(parse_run_file(to_toml(run), "resolved.toml") == run, "the resolved file reads back");
  require(nlohmann::json::accept(to_json(run)), "the settings make valid JSON");
}

}  // namespace farsync::fuzz
