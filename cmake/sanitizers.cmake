# The builds behind `./run sanitize` and `./run fuzz`. Instrumented code is slow to compile, so much
# of this is thrift.

set(FARSYNC_SANITIZE "" CACHE STRING "With Clang: address (with UBSan and libFuzzer), or thread")
if(NOT FARSYNC_SANITIZE)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "FARSYNC_SANITIZE needs Clang, not ${CMAKE_CXX_COMPILER_ID}")
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options(-gline-tables-only -fno-omit-frame-pointer)
add_compile_options(-Wno-deprecated-declarations)  # Inside GCC 12's std::stable_sort.
add_link_options(-fuse-ld=lld)

set(FARSYNC_SKIPPED_TESTS limits)  # It caps its address space, and sanitizers map terabytes.

if(FARSYNC_SANITIZE STREQUAL "address")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
    -fsanitize-address-outline-instrumentation
    -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/tests/sanitizers/unchecked.txt)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)  # An index past a span may still be in its block.
  add_link_options(-fsanitize=address,undefined)
elseif(FARSYNC_SANITIZE STREQUAL "thread")
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
  # These share nothing between threads.
  list(APPEND FARSYNC_SKIPPED_TESTS compression core demo faults proto rounds store sweep transfer)
else()
  message(FATAL_ERROR "FARSYNC_SANITIZE is address or thread, not ${FARSYNC_SANITIZE}")
endif()

# Each target is compiled as one file, which takes a quarter of the time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# farsync_apart(TARGET FILES...): files that cannot join in, such as one with a private name that
# another file of its target has too.
function(farsync_apart target)
  if(TARGET ${target})
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target}
      PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

function(farsync_adjust_targets)
  farsync_apart(farsync_bench cli/bench/read_only.cpp)
  farsync_apart(farsync_collectives
    region_agent/collectives/gpu_queue.cpp
    region_agent/collectives/nccl_calls.cpp
    region_agent/collectives/nccl_library.cpp)
  farsync_apart(farsync_compression compression/simd.cpp)
  farsync_apart(farsync_core core/tensor.cpp core/units.cpp)
  farsync_apart(farsync_launch launch/services.cpp)
  farsync_apart(farsync_sims sims/rank_driver.cpp)
  farsync_apart(farsync_sweep cli/sweep/report.cpp)
  farsync_apart(core_test tests/core/link_test.cpp)
  farsync_apart(demo_test tests/demo/transformer_test.cpp)
  farsync_apart(region_agent_test tests/region_agent/algorithm_test.cpp)

  # Clang leaves the sanitizers' runtime to the program that loads a library.
  target_link_options(farsync PRIVATE LINKER:-z,undefs)

  if(FARSYNC_SANITIZE STREQUAL "address")
    foreach(decoder core compression proto store)
      target_compile_options(farsync_${decoder} PRIVATE -fsanitize=fuzzer-no-link)
    endforeach()
    # Under Clang, toml++ makes assumptions that wrong input breaks.
    set_source_files_properties(core/run_file/toml.cpp TARGET_DIRECTORY farsync_core
      PROPERTIES COMPILE_OPTIONS "-D__builtin_assume(x)=")
  endif()
endfunction()
cmake_language(DEFER CALL farsync_adjust_targets)
