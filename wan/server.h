// The coordinator's end of the network. It gathers streams into peers, and says whom each message
// is from.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "proto/messages.h"
#include "wan/endpoint.h"
#include "wan/event_loop.h"
#include "wan/security.h"

namespace farsync {

// 2,048, or a quarter of the files that this process may open.
std::size_t default_max_strangers();

class Server {
 public:
  struct Options {
    Endpoint listen;
    Security security;
    Seconds timeout{60};

    // For connections that have yet to say who they are. Past the limit, the oldest is closed.
    Seconds hello_timeout{10};
    std::size_t max_strangers = default_max_strangers();
  };

  struct Handlers {
    std::function<void(const Peer&, Message)> on_message;
    std::function<void(const Peer&, const std::string& reason, bool silent)> on_lost;

    // A connection ended that sent something, but never said who it was.
    std::function<void(const Endpoint& from, const std::string& reason)> on_stray;

    // Somebody was turned away for its credentials, or for having none.
    std::function<void(const Endpoint& from, const std::string& reason)> on_refused;
  };

  Server(EventLoop& loop, const Options& options, Handlers handlers);
  ~Server();

  Endpoint endpoint() const;

  // These four do nothing for a peer that is gone.
  void send(PeerId peer, const Message& message);
  void close(PeerId peer, const std::optional<Message>& last_words);

  // Holds the peer's chunks to this rate, in each direction.
  void limit(PeerId peer, double bits_per_second);

  // Calls `task` once no chunk for the peer is waiting for a stream.
  void when_sent(PeerId peer, Task task);

  // Stops listening, closes every peer, and calls `done` once all that was sent has left.
  void shut_down(const std::optional<Message>& last_words, Task done);

  // Of that region's ranks and nodes, present and past.
  Traffic traffic(const std::string& region) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace farsync
