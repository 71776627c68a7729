add_subdirectory(bench)
add_subdirectory(demo)
add_subdirectory(sweep)

add_executable(farsync_cli
  arguments/benchmarks.cpp
  arguments/credentials.cpp
  arguments/doctor.cpp
  arguments/launching.cpp
  arguments/operating.cpp
  arguments/planning.cpp
  arguments/running.cpp
  bench_commands.cpp
  bench_sync_commands.cpp
  chaos.cpp
  console.cpp
  credentials_command.cpp
  demo_command.cpp
  doctor_command.cpp
  faults_command.cpp
  launch_commands.cpp
  main.cpp
  order_commands.cpp
  parser.cpp
  read_commands.cpp
  run_commands.cpp
  sim_commands.cpp
  sim_view.cpp
  status_view.cpp
  sweep_command.cpp
  sweep_view.cpp
  watch.cpp
  target.cpp)
set_target_properties(farsync_cli PROPERTIES OUTPUT_NAME farsync)
target_compile_definitions(farsync_cli PRIVATE FARSYNC_VERSION="${PROJECT_VERSION}")
target_compile_options(farsync_cli PRIVATE -O1)  # CLI11 and JSON are slow to optimise.
target_link_libraries(farsync_cli PRIVATE
  farsync_bench farsync_bench_sync farsync_clusters farsync_coordinator farsync_demo_setup
  farsync_doctor farsync_faults farsync_launch farsync_monitor farsync_sims farsync_store
  farsync_sweep farsync_wan CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(farsync_cli farsync-demo-trainer)
