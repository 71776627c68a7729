// Both state machines, wired together with no tensors. A chunk's "values" are its digest, which
// each merge changes. Whatever could happen next in a real run may, in an order that a seed
// chooses.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/random.h"
#include "rounds/coordinator_machine.h"
#include "rounds/rank_machine.h"

namespace farsync::test {

struct Trainer {
  std::int64_t steps = 0;
  int ranks = 1;
  std::vector<TensorSpec> model = {{"w", {200'000}}};
  Digest first_weights = 0;
  std::int64_t samples_per_step = 10;
  bool counts_steps = false;
  bool finishes = true;
};

class World {
 public:
  struct Rank {
    Peer peer;
    Trainer trainer;
    int number;
    rank::Machine machine;
    std::shared_ptr<const Layout> layout;
    std::map<std::size_t, Digest> anchor;
    int requests = 0;
    rank::Progress progress;
    std::vector<std::string> transcript;  // What the trainer's thread did.
    std::string failure;
    std::size_t chunks_downloaded = 0;
  };

  // Regions are named r0, r1... The run file has one for each trainer, and `absent` more.
  World(const SyncSettings& sync, const std::vector<Trainer>& trainers, std::uint64_t seed = 0,
        int absent = 0);

  void add(const std::string& region, const Trainer& trainer);

  // Goes on until nothing more can happen, or until `until` holds.
  void run(const std::function<bool()>& until = [] { return false; });
  void pass(Seconds time);
  void tell(coordinator::Event event);

  Status status() const { return coordinator_.status(now_); }

  std::deque<Rank> ranks;
  std::vector<RoundClosed> closed;
  std::vector<std::string> announcements;
  bool disk_stalled = false;
  std::function<void(coordinator::Event&)> tamper = [](coordinator::Event&) {};

 private:
  // Tasks of one lane keep their order, as on one TCP stream. Lane 0 has no order.
  void later(std::uint64_t lane, std::function<void()> task);
  void tell(Rank& rank, rank::Event event);
  void perform(const coordinator::Effect& effect);
  void perform(Rank& rank, const rank::Effect& effect);
  void send_down(PeerId peer, const Message& message);
  void resume(Rank& rank);

  SyncSettings sync_;
  Random random_;
  Time now_;
  coordinator::Machine coordinator_;
  std::map<std::size_t, Digest> anchor_;
  Round stored_;
  std::deque<std::pair<std::uint64_t, std::function<void()>>> pending_;
};

}  // namespace farsync::test
