// Brings a snapshot up to date by replaying the logs. Each round's result is checked against the
// digest that the coordinator logged. Whatever cannot be trusted fails, naming its file.
#pragma once

#include <memory>
#include <optional>

#include "rounds/history.h"
#include "store/disk.h"
#include "store/outer_state.h"

namespace farsync {

struct Replayed {
  coordinator::History history;
  std::shared_ptr<OuterState> state;
};

// The run after its last stored round, or after the last that counts no training beyond `step`. The
// directory may be in use. Nothing if the run has no anchor yet.
std::optional<Replayed> replay(const Disk& disk, std::optional<Step> step = std::nullopt);

// The same, for the coordinator that takes the run over. It clears away what the last one left half
// written, and syncs what that one may not have.
std::optional<Replayed> recover(Disk& disk);

}  // namespace farsync
