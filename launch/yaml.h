// YAML as Kubernetes reads it, to and from JSON. Only this file's source sees the YAML library.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace farsync {

// One document, from its "---" on. Text stays text in every version of YAML, be it "no" or "1e3".
std::string to_yaml(const nlohmann::ordered_json& value);

// Refuses bad syntax, a repeated key, and anything but one document of moderate size.
nlohmann::ordered_json from_yaml(const std::string& text);

}  // namespace farsync
