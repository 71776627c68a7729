farsync_library(faults
  auditor.cpp
  coordinator_process.cpp
  faults.cpp
  keeper.cpp
  network.cpp
  rank_process.cpp
  simulated_disk.cpp
  supervisors.cpp
  tensors.cpp
  trial.cpp
  world.cpp
  PUBLIC farsync_compression farsync_rounds farsync_sims farsync_store)
target_compile_options(farsync_faults PRIVATE -O1)  # Its time goes to the code under test.
