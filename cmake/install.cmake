# What `cmake --install` puts under its prefix. For a wheel, the prefix is the Python package.

set_target_properties(farsync-demo-trainer PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

install(TARGETS farsync_cli farsync-demo-trainer DESTINATION bin)
install(TARGETS farsync DESTINATION lib)
install(DIRECTORY region_agent/include/ DESTINATION include)
