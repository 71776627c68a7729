// The ranks of a region as the algorithms see them: operations made of exchanges, each of which
// completes or fails with a reason that names a rank.
//
// An operation ends with a receipt to and from each of its partners. So no rank completes it, and
// perhaps exits, while a partner still needs something from it: a partner that is lost before our
// receipt has failed, and one that is lost afterwards no longer matters. A rank that fails tells
// its peers why, and they pass the reason on. One thread at a time may use a mesh.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "region_agent/collectives/port.h"
#include "region_agent/collectives/wire.h"

namespace farsync::collectives {

struct Transfer {
  int peer;
  std::span<std::byte> bytes;
};

class Mesh {
 public:
  using Algorithm = std::function<void(Mesh&)>;

  explicit Mesh(const Collectives::Options& options);

  // Runs the next operation. While it waits, it calls `watch` every few milliseconds, which throws
  // to give up. After anything here has thrown, only `close` may follow.
  void run(const Signature& signature, const Algorithm& algorithm,
           const std::function<void()>& watch);

  // Between operations: answers peers, and throws if one has failed.
  void tend();

  // Tells the peers why. Afterwards no buffer is touched.
  void close(const std::string& reason);

  // Why the first peer to go did, even if no operation has needed it since. Empty if none has.
  std::string_view first_loss() const {
    return lost_.empty() ? std::string_view() : peers_[lost_.front()].loss;
  }

  // The rest is for algorithms.
  int rank() const { return rank_; }
  int ranks() const { return static_cast<int>(peers_.size()); }
  std::span<const int> neighbours() const {
    return port_ ? port_->neighbours() : std::span<const int>();
  }

  // Room for one piece from each rank.
  std::size_t piece_bytes() const { return piece_bytes_; }
  std::byte* scratch(int rank) { return scratch_.get() + rank * piece_bytes_; }

  // Two ranks' exchanges with each other pair up in order, and so do the transfers within them.
  // Where they go one way only, an empty message goes back: then no rank runs ahead of another,
  // and every disagreement is seen by someone.
  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives);

  // Fails this operation with a reason that the peers get as it is.
  [[noreturn]] void disagree(const std::string& details);

 private:
  struct Peer {
    std::int64_t sent = 0;
    std::int64_t expected = 0;
    int pending = 0;  // Sends and receives.
    bool is_partner = false;
    bool sends = false;  // In the exchange that is being posted.
    bool receives = false;
    Time said_waiting;
    std::string loss;  // Why it is gone, if it is.
  };

  struct Farewell {
    std::int64_t operation;
    std::string reason;
  };

  using Key = std::pair<int, std::int64_t>;  // Sender and sequence.

  Header header(Purpose purpose) const;
  void send(int peer, std::span<const std::byte> bytes);
  void expect(int peer, std::span<std::byte> bytes);
  void add_pending(int peer);
  void match(const Arrival& arrival, std::span<std::byte> bytes);
  void accept(Arrival& arrival);
  bool progress();
  void await();

  bool is_given_up() const { return farewell_ && farewell_->operation <= operation_; }
  void check_agreement(const Header& theirs);
  void check_early();
  void check_peers();
  void time_out(Time since, Time now);
  void note_farewell(const Arrival& arrival);
  void lose(int peer, const std::string& reason);
  [[noreturn]] void give_up_on_losses();
  [[noreturn]] void give_up(const std::string& reason);
  void linger();
  bool note_departures();

  int rank_;
  Seconds deadline_;
  std::vector<Peer> peers_;
  std::size_t piece_bytes_;
  std::unique_ptr<std::byte[]> scratch_;
  std::unique_ptr<Port> port_;  // None in a region of one rank, or once closed.

  std::int64_t operation_ = 0;  // The first that is not complete.
  std::optional<Signature> running_;
  const std::function<void()>* watch_ = nullptr;
  Purpose purpose_ = Purpose::data;
  std::vector<int> partners_;
  std::int64_t pending_ = 0;
  std::map<Key, std::span<std::byte>> expected_;
  std::map<Key, Arrival> early_;

  std::vector<int> lost_;
  std::optional<Farewell> farewell_;  // Of the earliest operation that a peer has given up.
  std::string verdict_;               // Why the mesh itself gave up, if it did.
};

}  // namespace farsync::collectives
