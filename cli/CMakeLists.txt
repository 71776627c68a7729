add_subdirectory(bench)
add_subdirectory(demo)

add_executable(farsync_cli
  bench_commands.cpp
  console.cpp
  demo_command.cpp
  main.cpp
  read_commands.cpp
  run_commands.cpp
  status_view.cpp)
set_target_properties(farsync_cli PROPERTIES OUTPUT_NAME farsync)
target_compile_definitions(farsync_cli PRIVATE FARSYNC_VERSION="${PROJECT_VERSION}")
target_compile_options(farsync_cli PRIVATE -O1)  # CLI11 and JSON are slow to optimise.
target_link_libraries(farsync_cli PRIVATE
  farsync_bench farsync_coordinator farsync_demo_text farsync_launch farsync_store farsync_wan
  CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(farsync_cli farsync-demo-trainer)
