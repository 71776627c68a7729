add_executable(farsync-sleeping-trainer sleeping_trainer.cpp)
target_link_libraries(farsync-sleeping-trainer PRIVATE farsync farsync_core)
