// The names of the run file's tables and keys, and what to tell someone who typed another.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace farsync::run_file {

// "sync.every", or "seed" for a key at the top of the file, whose table is "".
std::string path_of(std::string_view table, std::string_view key);

// Whether a file may have many of this table.
bool is_list(std::string_view table);

// "[sync]", "[[region]]"
std::string header_of(std::string_view table);

class Names {
 public:
  Names();

  bool is_table(std::string_view name) const;
  bool has_key(std::string_view table, std::string_view key) const;
  std::vector<std::string_view> keys_in(std::string_view table) const;

  // Why a name is wrong, and the nearest that is right: in a file, and then in `--set`.
  std::string explain_table(std::string_view table) const;
  std::string explain_key(std::string_view table, std::string_view key) const;
  std::string explain_override(std::string_view table, std::string_view key) const;

 private:
  std::vector<std::string_view> homes_of(std::string_view key) const;
  std::string_view likely_key(std::string_view table, std::string_view key) const;
  std::string list_keys(std::string_view table) const;
  std::string list_tables() const;

  std::vector<std::string_view> tables_;
  std::vector<std::string_view> keys_;
  std::vector<std::string_view> homes_;  // The table of each of keys_.
};

}  // namespace farsync::run_file
