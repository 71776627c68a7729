#include "sims/faults/network.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

#include "proto/frame.h"

namespace farsync::sims::faults {
namespace {

constexpr Seconds kPause{0.3};

bool is_striped(const Message& message) {
  return std::visit(
      [](const auto& body) {
        return requires { body.payload; };
      },
      message);
}

Message through_bytes(const Message& message) {
  const Frame frame = encode_message(message);
  const auto header = std::as_bytes(std::span(frame.head)).first<kHeaderBytes>();
  return decode_message(decode_header(Medium::wire, header),
                        std::string_view(frame.head).substr(kHeaderBytes), frame.payload);
}

// "Update round=3 stop"
template <class Body>
std::string describe(const Body& body) {
  const std::unique_ptr<char, void (*)(void*)> type(
      abi::__cxa_demangle(typeid(Body).name(), nullptr, nullptr, nullptr), std::free);
  std::string text = type.get() + std::string_view("farsync::").size();
  const auto add = [&]<class Value>(std::string_view name, const Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      if (value) text += fmt::format(" {}", name);
    } else if constexpr (std::is_enum_v<Value>) {
      text += fmt::format(" {}={}", name, static_cast<int>(value));
    } else if constexpr (std::is_same_v<Value, std::string>) {
      if (!value.empty()) text += fmt::format(" {:?}", value);
    } else {
      text += fmt::format(" {}={}", name, value);
    }
  };
  // clang-format off
#define SHOW(field) if constexpr (requires { body.field; }) add(#field, body.field)
  SHOW(round); SHOW(chunk); SHOW(excused); SHOW(received); SHOW(step); SHOW(samples); SHOW(adopted);
  SHOW(incarnation); SHOW(outcome); SHOW(activity); SHOW(as); SHOW(drained); SHOW(download);
  SHOW(warm); SHOW(live); SHOW(resumed); SHOW(last); SHOW(save); SHOW(stop); SHOW(running);
  SHOW(leaving); SHOW(transient); SHOW(reason); SHOW(failure); SHOW(text);
#undef SHOW
  // clang-format on
  return text;
}

}  // namespace

void Network::listen(Process& coordinator, Handlers handlers) {
  listener_ = {&coordinator, std::move(handlers)};
}

void Network::shut_down(const Message& last_words) {
  listener_.reset();
  for (const Connection* connection : open_) close(connection->peer.id, server, last_words);
}

std::optional<PeerId> Network::connect(Process& process, Route& route, Peer peer,
                                       Handlers handlers) {
  const Time now = stage_.clock.now();
  if (!listener_ || !listener_->process->alive() || now < route.down_until) return std::nullopt;
  peer.id = PeerId{connections_.size() + 1};
  listener_->heard = now;
  connections_.push_back({peer, route, {{&process, std::move(handlers), now}, *listener_}});
  open_.push_back(&connections_.back());
  return peer.id;
}

void Network::send(PeerId peer, Side from, Message message) {
  Connection& connection = find(peer);
  if (!connection.ends[from].open) return;
  if (options_.framed) message = through_bytes(message);
  const bool in_order = !is_striped(message);
  Task arrive = [this, &connection, from, message = std::move(message)]() mutable {
    deliver(connection, other(from), std::move(message));
  };
  if (stage_.chance(options_.duplicates)) {
    ++stage_.reached["a message comes twice"];
    carry(connection, other(from), in_order, arrive);
  }
  carry(connection, other(from), in_order, std::move(arrive));
}

// Only ranks have several streams, and last words go on each.
void Network::close(PeerId peer, Side from, const std::optional<Message>& last_words) {
  Connection& connection = find(peer);
  if (!std::exchange(connection.ends[from].open, false)) return;
  const bool in_order = connection.peer.role != Role::rank || stage_.chance(0.5);
  carry(connection, other(from), in_order, [=, this, &connection] {
    if (last_words) deliver(connection, other(from), *last_words);
    lose(connection, other(from), "the connection closed", false);
  });
}

void Network::carry(Connection& connection, Side to, bool in_order, Task arrive) {
  Time time = std::max(stage_.clock.now(), connection.route.down_until) + connection.route.latency +
              stage_.delay(4 * connection.route.latency);
  Time& last = connection.ends[to].last_arrival;
  if (in_order) last = time = std::max(time, last);
  arrive_at(time, connection, to, std::move(arrive));
}

void Network::arrive_at(Time time, Connection& connection, Side to, Task arrive) {
  stage_.clock.at(time, [&end = connection.ends[to], arrive = std::move(arrive)]() mutable {
    if (end.open) end.process->run(std::move(arrive));
  });
}

void Network::deliver(Connection& connection, Side to, Message message) {
  const End& end = connection.ends[to];
  if (!end.open) return;
  if (stage_.transcript && !std::holds_alternative<Report>(message)) {
    stage_.note(connection.ends[client].process->name(), "{} {}", to == server ? "↑" : "↓",
                std::visit([](const auto& body) { return describe(body); }, message));
  }
  if (const auto* failure = std::get_if<Failure>(&message); failure && failure->transient) {
    return lose(connection, to, failure->reason, false);
  }
  end.handlers.on_message(connection.peer, std::move(message));
}

void Network::lose(Connection& connection, Side side, const std::string& reason, bool silent) {
  if (!connection.ends[side].open) return;
  stage_.note(connection.ends[client].process->name(), "{}: {}",
              side == server ? "is lost to the coordinator" : "loses the coordinator", reason);
  close(connection.peer.id, side, Failure{reason, true});
  connection.ends[side].handlers.on_lost(connection.peer, reason, silent);
}

// It overtakes some of what is in flight, which is then lost.
void Network::reset(Connection& connection, Side side) {
  const Time time = std::max(stage_.clock.now(), connection.route.down_until) +
                    stage_.between(0s, 2 * connection.route.latency);
  arrive_at(time, connection, side,
            [=, this, &connection] { lose(connection, side, "the connection was reset", false); });
}

void Network::abandon(const Process& process, Process::Ending how) {
  for (Connection* connection : open_) {
    for (const Side side : {client, server}) {
      End& end = connection->ends[side];
      if (end.process != &process || !std::exchange(end.open, false)) continue;
      if (how != Process::Ending::vanished) reset(*connection, other(side));
    }
  }
}

bool Network::cut(const Route& route, double share) {
  bool any = false;
  for (Connection* connection : open_) {
    if (&connection->route != &route || !stage_.chance(share)) continue;
    for (const Side side : {client, server}) reset(*connection, side);
    any = true;
  }
  return any;
}

void Network::listen_for_heartbeats() {
  const Time now = stage_.clock.now();
  std::erase_if(open_, [](auto* each) { return !each->ends[0].open && !each->ends[1].open; });
  for (Connection* connection : open_) {
    const bool up = now >= connection->route.down_until;
    for (const Side side : {client, server}) {
      End &end = connection->ends[side], &far = connection->ends[other(side)];
      if (up && far.open && far.process->running()) end.heard = now;
      if (!end.open || !end.process->running()) continue;
      if (now - end.heard > options_.timeout) {
        lose(*connection, side, "it has been silent", true);
      } else if (up && side == client && !far.process->alive() && listener_ &&
                 listener_->process != far.process) {
        reset(*connection, side);  // Its machine is back, and knows no such connection.
      }
    }
  }
}

Client::Client(Network& network, Process& process, Route& route, Peer peer, Handlers handlers)
    : network_(network),
      process_(process),
      route_(route),
      peer_(std::move(peer)),
      handlers_(std::move(handlers)) {
  connect_after(0s);
}

void Client::connect_after(Seconds pause) {
  process_.after(pause + 2 * route_.latency, [this] {
    if (closed_) return;
    connection_ = network_.connect(
        process_, route_, peer_,
        {[this](const Peer&, Message message) { handlers_.on_message(std::move(message)); },
         [this](const Peer&, const std::string& reason, bool) { drop(reason); }});
    if (!connection_) return connect_after(kPause);
    if (!early_) return handlers_.on_reconnected();
    for (Message& message : *early_) send(std::move(message));
    early_.reset();
  });
}

void Client::send(Message message) {
  if (connection_) {
    network_.send(*connection_, Network::client, std::move(message));
  } else if (early_) {
    early_->push_back(std::move(message));
  }
}

void Client::reconnect(const std::string& reason) {
  if (closed_ || !connection_) return;
  network_.close(*std::exchange(connection_, {}), Network::client, Failure{reason, true});
  connect_after(50ms);
}

void Client::drop(const std::string& reason) {
  reconnect(reason);
  handlers_.on_dropped(reason);
}

void Client::close(const std::optional<Message>& last_words) {
  closed_ = true;
  if (connection_) network_.close(*connection_, Network::client, last_words);
}

}  // namespace farsync::sims::faults
