farsync_test(doctor collective_test.cpp ../gpu/mocks/mock_backend.cpp LINK farsync_doctor)
add_dependencies(doctor_test mock_nccl)
set_tests_properties(doctor PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/mocks)
