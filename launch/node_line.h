// A node's line to the coordinator. It has a thread of its own, so that it stays alive while nobody
// reads what the supervisor prints.
#pragma once

#include <functional>
#include <string>

#include "wan/client.h"

namespace farsync {

class NodeLine {
 public:
  // They are called on `main`, but for `on_waiting`. After a Finished, a Halt or `on_lost`, the
  // line is closed.
  struct Handlers {
    std::function<void(const Message&)> on_message;
    std::function<void(const Error&)> on_lost;
    std::function<void(const std::string& reason)> on_dropped;
    std::function<void()> on_reconnected;
    std::function<void(const std::string& notice)> on_waiting;
  };

  // `host` is where the region's other nodes reach this one. Empty: as the coordinator does.
  NodeLine(EventLoop& main, const Client::Options& options, std::string host, Handlers handlers);
  ~NodeLine();

  // Tells the coordinator how the node stands, now and on every later connection.
  void report(const Enlist& state);

 private:
  void send();

  EventLoop& main_;
  const std::string host_;
  const Handlers handlers_;
  EventLoop loop_;
  Client client_;
  Enlist state_;
  bool connected_ = false;
};

}  // namespace farsync
