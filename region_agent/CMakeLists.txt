add_subdirectory(collectives)

# The supervisor needs this without the rest.
farsync_library(gpu_discovery gpu_discovery.cpp PUBLIC farsync_core PRIVATE ${CMAKE_DL_LIBS})

farsync_library(region_agent
  ballot.cpp
  census.cpp
  ferry.cpp
  held_tensor.cpp
  holdings.cpp
  homogeneity.cpp
  mover.cpp
  rank_agent.cpp
  saves.cpp
  session.cpp
  share.cpp
  stepper.cpp
  transfer_plan.cpp
  window.cpp
  PUBLIC farsync_collectives farsync_compression farsync_core farsync_device farsync_rounds farsync_wan
  PRIVATE farsync_store PkgConfig::xxhash)

# libfarsync.so
add_library(farsync SHARED c_api.cpp)
target_include_directories(farsync PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(farsync PRIVATE FARSYNC_VERSION="${PROJECT_VERSION}")
target_link_libraries(farsync PRIVATE farsync_region_agent)
target_link_options(farsync PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
