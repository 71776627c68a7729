# farsync_mock(NAME SOVERSION): a stand-in for one of NVIDIA's libraries, under its real name. A
# process gets these if its LD_LIBRARY_PATH is their folder.
set(mocks ${PROJECT_BINARY_DIR}/tests/mocks)
function(farsync_mock name soversion)
  add_library(mock_${name} SHARED mocks/mock_${name}.cpp)
  target_include_directories(mock_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(mock_${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${soversion} LIBRARY_OUTPUT_DIRECTORY ${mocks})
endfunction()

farsync_mock(cuda 1)
farsync_mock(nccl 2)
farsync_mock(nvml 1)
set_target_properties(mock_nvml PROPERTIES OUTPUT_NAME nvidia-ml)

farsync_test(gpu_placement placement_test.cpp LINK farsync_launch)

# One program, run on the machine's GPUs and on a mock.
add_executable(nccl_test gpus.cpp mocks/mock_backend.cpp nccl_test.cpp staged.cpp)
target_link_libraries(nccl_test PRIVATE farsync_collectives_contract)
target_compile_options(nccl_test PRIVATE ${test_optimisation})
set_target_properties(nccl_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(nccl_test mock_nccl)
# Real ranks take seconds to start, so there it goes in halves that can run side by side.
set(on_gpus nccl_test --test-suite-exclude=host,mock)
add_test(NAME nccl_results COMMAND ${on_gpus} --source-file-exclude=*failures_test.cpp)
add_test(NAME nccl_failures COMMAND ${on_gpus} --source-file=*failures_test.cpp)
add_test(NAME nccl_mock COMMAND nccl_test --test-suite-exclude=host)
set_tests_properties(nccl_results nccl_failures PROPERTIES
  LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600)
set_tests_properties(nccl_mock PROPERTIES
  ENVIRONMENT "FARSYNC_MOCK_GPU=1;LD_LIBRARY_PATH=${mocks}" TIMEOUT 300)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(FARSYNC_HAS_CUDA AND NCCL_INCLUDE_DIR)
  farsync_test(nccl_abi nccl_abi_test.cpp)
  target_include_directories(nccl_abi_test SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()
