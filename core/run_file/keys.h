// Every key of the run file, once: its table, its field and the values that it takes. Reading,
// writing and the suggestions for misspelt keys all go by this list.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/run_file.h"

namespace farsync::run_file {

// What was given for a key, in the file or by `--set`. Numbers are text too, so that both mean the
// same with or without quotes.
struct Value {
  std::string where;  // "FILE:LINE: sync.every" or "--set sync.every=100"
  std::string text;
  std::optional<std::int64_t> integer;  // If the file had one, which may be spelt 0xff.
  std::string variable;                 // Which one of `env` it is for.
};

struct Key {
  std::string_view name;
  std::function<void(const Value&)> read;  // Refuses with the reason alone.
  std::function<std::string()> toml;       // Empty if it is not set.
  std::function<nlohmann::ordered_json()> json;
  bool follows = false;  // Left unset, it follows other keys, and `json` says to what.
};

struct Table {
  std::string_view name;  // Empty for the keys at the top of the file.
  std::vector<Key> keys;
  std::size_t index = 0;  // Which one, if it is a [[region]] or an [[event]].
};

// In the order of writing, with a table for each region and event. The keys refer to `run`'s
// fields.
std::vector<Table> tables_of(RunFile& run);

// The key that refuses a file of a newer format.
Key version_key();

}  // namespace farsync::run_file
