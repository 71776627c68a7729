// Serves the anchor to readers, as it stands between two merges. It is sent from where it lies, so
// a reader costs the rounds nothing but a copy of the chunks that change while they are queued.
#pragma once

#include <optional>
#include <vector>

#include "store/disk.h"
#include "store/inspect.h"
#include "store/outer_state.h"
#include "wan/server.h"

namespace farsync {

// Used on the loop's thread.
class Readers {
 public:
  Readers(EventLoop& loop, Server& server, const Disk& disk)
      : loop_(loop), server_(server), disk_(disk) {}

  void request_anchor(PeerId reader);

  // `state` does not change from a call of `publish` to the next of `withdraw`.
  void publish(const OuterState& state, Round round, Step step);
  void withdraw() { at_rest_ = false; }

 private:
  void send_anchor(PeerId reader);
  void send_frozen(PeerId reader, std::shared_ptr<FrozenReader> file);

  EventLoop& loop_;
  Server& server_;
  const Disk& disk_;

  const OuterState* state_ = nullptr;
  Round round_;
  Step step_;
  bool at_rest_ = false;
  std::vector<PeerId> waiting_;
  ThreadPool log_reader_{1};
};

}  // namespace farsync
