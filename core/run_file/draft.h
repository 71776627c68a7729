// What a run file and its overrides give for each key, before any value is checked. Every key in a
// draft exists: one that does not is refused with the nearest that does.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/run_file/keys.h"

namespace farsync::run_file {

struct Section {
  std::string where;  // "FILE:LINE: region", for a [[region]] or an [[event]].
  std::map<std::string, std::map<std::string, Value>> values;  // By key, then Value::variable.

  const Value* find(const std::string& key) const;
  void set(std::string_view key, const Value& value);
};

struct Draft {
  std::map<std::string, Section> tables;  // By Table::name.
  std::vector<Section> regions, events;
};

Draft draft_of(std::string_view text, std::string_view source,
               std::span<const std::string> overrides);

// Reads `value` into the key's field, or refuses it with its place.
void read_value(const Key& key, const Value& value);

}  // namespace farsync::run_file
