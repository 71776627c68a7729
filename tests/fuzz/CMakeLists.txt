if(NOT FARSYNC_SANITIZE STREQUAL "address")
  return()
endif()

add_custom_target(fuzz_targets)

# farsync_fuzz(NAME RUNS libraries...): NAME.cpp as a fuzz target, and a test of so many inputs.
function(farsync_fuzz name runs)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(fuzz_targets fuzz_${name})
  add_test(NAME fuzz_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} ${name} --runs ${runs})
  set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 600)
endfunction()

farsync_fuzz(chunks 10000 farsync_compression)
farsync_fuzz(frames 30000 farsync_proto PkgConfig::xxhash)
farsync_fuzz(log 10000 farsync_store PkgConfig::xxhash)
farsync_fuzz(run_file 10000 farsync_core nlohmann_json::nlohmann_json)
target_sources(fuzz_log PRIVATE ${PROJECT_SOURCE_DIR}/sims/faults/simulated_disk.cpp)
