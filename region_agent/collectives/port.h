// A rank's port moves its messages, sleeps until something happens, and notices lost peers.
//
// UCX reports a dead peer only in its peer error mode, which rules out shared memory. So only
// endpoints to other nodes use that mode, and the kernel watches the neighbours: the ranks of this
// node. One thread at a time may use a port.
#pragma once

#include <poll.h>

#include <cstddef>
#include <list>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/time.h"
#include "region_agent/collectives/wire.h"
#include "region_agent/collectives/worker.h"

namespace farsync::collectives {

// A small message comes whole. A large one stays with its sender until it is received.
struct Arrival {
  Header header;
  std::size_t size = 0;
  std::string bytes;
  void* rendezvous = nullptr;
};

struct Loss {
  int peer;
  std::string reason;
};

struct PortEvents {
  std::vector<Arrival> arrivals;
  std::vector<int> completions;  // The peer of each `send` and `receive` that has succeeded.
  std::vector<Loss> losses;      // What the peer sent before is among the arrivals so far.
  bool idle = true;              // Whether UCX found nothing to do.
};

class Port {
 public:
  explicit Port(const Collectives::Options& options);

  // Drops whatever is in flight. Afterwards UCX touches no buffer.
  ~Port();

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  std::span<const int> neighbours() const { return neighbours_; }

  // The peers that this rank has sent to or heard from.
  std::span<const int> connected() const { return connected_; }

  // The bytes must stay as they are until the completion.
  void send(int peer, const Header& header, std::span<const std::byte> bytes);
  void receive(const Arrival& arrival, std::byte* bytes);

  // Sends a copy, and reports no completion.
  void tell(int peer, const Header& header, std::string text);

  // Lets go of the senders of all the large messages that have arrived and not been received.
  void decline_all();

  // Whether anything is in flight, other than with peers that are lost.
  bool is_busy() const;

  // Does a bounded amount of work. The events last until the next call.
  PortEvents& progress();

  // Returns when `progress` may have something to do, or after the timeout.
  void sleep(Seconds timeout);

 private:
  struct Peer {
    Port* port = nullptr;
    int rank = 0;
    Address address;
    ucp_ep_h endpoint = nullptr;
    ExitWatch watch;
    bool is_neighbour = false;
    bool is_unreadable = false;
    bool is_lost = false;
  };

  // What UCX refers to while it sends or receives one message.
  struct Request {
    Peer* peer;
    bool is_told = false;
    Header header;
    std::string text;
    ucp_dt_iov_t room{};
    std::list<Request>::iterator self;
  };

  bool connect(Peer& peer);
  void watch(Peer& peer);
  void look_for_exits(bool or_worker, Seconds timeout);
  void lose(Peer& peer, ucs_status_t status);
  void lose(Peer& peer, std::string reason);

  Request& new_request(int peer);
  void post(Request& request, std::span<const std::byte> bytes);
  void track(Request& request, ucs_status_ptr_t handle);
  void complete(Request& request, ucs_status_t status);
  static void on_complete(void* handle, ucs_status_t status, void* request);
  static ucs_status_t on_message(void* port, const void* header, std::size_t header_size,
                                 void* data, std::size_t size, const ucp_am_recv_param_t* details);

  const UcxLibrary& ucx_ = load_ucx();
  std::vector<Peer> peers_;
  std::vector<int> neighbours_;
  std::vector<int> connected_;
  std::list<Request> requests_;
  std::set<void*> unreceived_;
  PortEvents gathered_;
  PortEvents reported_;
  std::vector<pollfd> descriptors_;  // The neighbours' watches, then the worker's.
  Seconds nap_{0};

  Worker worker_{on_message, this};  // Last, because destroying it calls back into the rest.
};

}  // namespace farsync::collectives
