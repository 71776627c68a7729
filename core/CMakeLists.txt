farsync_library(core
  layout.cpp
  locations.cpp
  run_file.cpp
  run_file/draft.cpp
  run_file/keys.cpp
  run_file/kinds.cpp
  run_file/names.cpp
  run_file/toml.cpp
  tensor.cpp
  units.cpp
  utf8.cpp
  words.cpp
  PUBLIC fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

# Its CMake package links the compiled toml++, but leaves the headers to compile it all again.
set_source_files_properties(run_file/toml.cpp PROPERTIES
  COMPILE_DEFINITIONS "TOML_HEADER_ONLY=0;TOML_SHARED_LIB=1")
