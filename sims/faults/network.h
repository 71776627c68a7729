// Connections as wan/ makes them, with all the liberties that proto/messages.h allows: chunks and
// last words overtake other messages, any may come twice, and those in flight can be lost.
#pragma once

#include <deque>
#include <optional>

#include "proto/messages.h"
#include "sims/faults/stage.h"

namespace farsync::sims::faults {

// A region's way to the coordinator.
struct Route {
  Seconds latency = 20ms;
  Time down_until;  // Until then packets vanish, and TCP keeps trying.
};

class Network {
 public:
  struct Options {
    Seconds timeout{};
    double duplicates = 0;  // The share of messages.
    bool framed = true;     // Whether they go through their bytes, which takes time.
  };

  struct Handlers {
    std::function<void(const Peer&, Message)> on_message;
    std::function<void(const Peer&, const std::string& reason, bool silent)> on_lost;
  };

  enum Side { client, server };

  Network(Stage& stage, const Options& options) : stage_(stage), options_(options) {}

  void listen(Process& coordinator, Handlers handlers);
  void shut_down(const Message& last_words);

  // Nothing if the coordinator cannot be reached.
  std::optional<PeerId> connect(Process& process, Route& route, Peer peer, Handlers handlers);

  void send(PeerId peer, Side from, Message message);
  void close(PeerId peer, Side from, const std::optional<Message>& last_words);

  void abandon(const Process& process, Process::Ending how);
  bool cut(const Route& route, double share);  // Resets so many of its connections, if it has any.
  void listen_for_heartbeats();

 private:
  struct End {
    Process* process;
    Handlers handlers;
    Time heard, last_arrival;
    bool open = true;
  };

  struct Connection {
    Peer peer;
    Route& route;
    End ends[2];
  };

  static Side other(Side side) { return side == client ? server : client; }
  Connection& find(PeerId peer) { return connections_.at(static_cast<std::size_t>(peer) - 1); }
  void carry(Connection& connection, Side to, bool in_order, Task arrive);
  void arrive_at(Time time, Connection& connection, Side to, Task arrive);
  void deliver(Connection& connection, Side to, Message message);
  void reset(Connection& connection, Side side);
  void lose(Connection& connection, Side side, const std::string& reason, bool silent);

  Stage& stage_;
  const Options options_;
  std::optional<End> listener_;
  std::deque<Connection> connections_;
  std::vector<Connection*> open_;
};

// A peer's end, which connects again whenever it has to.
class Client {
 public:
  struct Handlers {
    std::function<void(Message)> on_message;  // A Failure among them is for good.
    std::function<void(const std::string& reason)> on_dropped;
    Task on_reconnected;
  };

  Client(Network& network, Process& process, Route& route, Peer peer, Handlers handlers);

  void send(Message message);
  void reconnect(const std::string& reason);
  void close(const std::optional<Message>& last_words = std::nullopt);

 private:
  void connect_after(Seconds pause);
  void drop(const std::string& reason);

  Network& network_;
  Process& process_;
  Route& route_;
  const Peer peer_;
  const Handlers handlers_;
  std::optional<PeerId> connection_;
  std::optional<std::vector<Message>> early_{std::in_place};  // Until the first connection.
  bool closed_ = false;
};

}  // namespace farsync::sims::faults
