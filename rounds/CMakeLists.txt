farsync_library(rounds
  admission.cpp
  coordinator_machine.cpp
  exchange.cpp
  membership.cpp
  rank_machine.cpp
  PUBLIC farsync_core farsync_proto)
