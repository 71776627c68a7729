add_subdirectory(collectives)

farsync_library(region_agent
  census.cpp
  held_tensor.cpp
  mover.cpp
  rank_agent.cpp
  session.cpp
  share.cpp
  transfer_plan.cpp
  window.cpp
  PUBLIC farsync_collectives farsync_compression farsync_core farsync_rounds farsync_wan
  PRIVATE PkgConfig::xxhash)

# libfarsync.so
add_library(farsync SHARED c_api.cpp)
target_include_directories(farsync PUBLIC include)
target_compile_definitions(farsync PRIVATE FARSYNC_VERSION="${PROJECT_VERSION}")
target_link_libraries(farsync PRIVATE farsync_region_agent)
target_link_options(farsync PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
