farsync_library(core
  layout.cpp
  tensor.cpp
  utf8.cpp
  PUBLIC fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
