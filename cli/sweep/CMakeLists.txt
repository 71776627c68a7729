farsync_library(sweep
  csv.cpp
  curve.cpp
  directory.cpp
  plan.cpp
  report.cpp
  results.cpp
  simulation.cpp
  training.cpp
  PUBLIC farsync_core
  PRIVATE farsync_demo_setup farsync_launch farsync_page farsync_sims farsync_wan
    nlohmann_json::nlohmann_json PkgConfig::xxhash)
target_compile_options(farsync_sweep PRIVATE -O1)  # JSON is slow to optimise.
farsync_embed(report.cpp FARSYNC_FIGURES_JS figures.js)
farsync_embed(report.cpp FARSYNC_REPORT_JS report.js)
