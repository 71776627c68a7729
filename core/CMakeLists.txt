farsync_library(core
  layout.cpp
  locations.cpp
  tensor.cpp
  units.cpp
  utf8.cpp
  words.cpp
  PUBLIC fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
