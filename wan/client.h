// A peer's connection to the coordinator.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/error.h"
#include "proto/messages.h"
#include "wan/endpoint.h"
#include "wan/event_loop.h"
#include "wan/security.h"

namespace farsync {

// How long ranks and nodes wait for a coordinator that is not up yet.
inline constexpr Seconds kCoordinatorStartup{600};

class Client {
 public:
  struct Options {
    Endpoint coordinator;
    Role role = Role::reader;
    std::string region;
    Security security;
    Seconds patience{};   // How long to keep trying while nothing listens there.
    Seconds timeout{60};  // Until the coordinator has given its own.
  };

  struct Handlers {
    std::function<void(Message)> on_message;

    // Called once at most, and never after `close`. A lasting Failure comes here.
    std::function<void(const Error&)> on_lost;

    // Called once if the first attempt to connect fails and there will be more, and once for each
    // fault of credentials that had been good.
    std::function<void(const std::string& notice)> on_waiting;

    // With these, a connection that breaks is not lost: another is tried until `close`. What is
    // sent between the two calls goes nowhere.
    std::function<void(const std::string& reason)> on_dropped;
    std::function<void()> on_reconnected;
  };

  // Starts to connect. What is sent meanwhile is queued.
  Client(EventLoop& loop, Options options, Handlers handlers);
  ~Client();

  void send(const Message& message);

  // Gives up this connection, as if it had broken, but with no call of `on_dropped`.
  void reconnect(const std::string& reason);

  // Opens further streams, up to this many, now and on later connections.
  void widen(int streams);

  // From now on it opens as many as its part of the link needs, which so many peers share.
  void follow_link(int sharers);

  // `done` is called once all that was sent has left, or cannot.
  void close(const std::optional<Message>& last_words = std::nullopt, Task done = {});

  // This machine's address on the interface that reaches the coordinator. Only once connected.
  std::string local_host() const;

  // Calls `task` once first connected.
  void when_connected(Task task);

  // Calls `task` with the round trip's time whenever the coordinator has taken a new connection.
  void when_answered(std::function<void(Seconds)> task);

  Traffic traffic() const;
  int streams() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace farsync
