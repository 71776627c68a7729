#include "wan/server.h"

#include <sys/resource.h>

#include <asio/co_spawn.hpp>
#include <map>
#include <tuple>

#include "core/error.h"
#include "core/link.h"
#include "wan/streams.h"

namespace farsync {
namespace {

constexpr std::size_t kMaxRequestBytes = 64 << 10;  // A frame from a reader or an operator.

bool is_onlooker(Role role) { return role == Role::reader || role == Role::operator_; }

std::shared_ptr<const Tls> load(const Security& security) {
  if (security.credentials.empty()) return nullptr;
  return std::make_shared<Tls>(security.credentials, Side::coordinator);
}

}  // namespace

// Strangers must not take the descriptors that members and the log need.
std::size_t default_max_strangers() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<std::size_t>(files.rlim_cur / 4, 1, 2048);
}

class Server::State {
 public:
  State(EventLoop& loop, const Options& options, Handlers handlers)
      : loop_(loop),
        options_(options),
        tls_(load(options.security)),
        acceptor_(listen_on(loop.context(), options.listen, options.security.may_leave_loopback())),
        endpoint_(to_endpoint(acceptor_.local_endpoint())),
        handlers_(std::move(handlers)) {
    asio::co_spawn(loop.context(),
                   accept_all(acceptor_, [this](Socket socket) { accept(std::move(socket)); }),
                   rethrow);
  }

  const Endpoint& endpoint() const { return endpoint_; }

  void send(PeerId peer, const Message& message) {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return;
    if (const auto* roster = std::get_if<Roster>(&message)) {
      found->second.streams.send(frame_of(*roster));
    } else {
      found->second.streams.send(message);
    }
  }

  void limit(PeerId peer, double bits_per_second) {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return;
    found->second.streams.backlog().limit(bits_per_second);
    found->second.streams.send(Heartbeat{.cap = bits_per_second});
  }

  void when_sent(PeerId peer, Task task) {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return;
    found->second.streams.backlog().when_empty(
        [this, task = std::move(task)] { loop_.post(task); });
  }

  void close(PeerId peer, const std::optional<Message>& last_words) {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return;
    found->second.streams.close(last_words);
    ids_.erase(found->second.key);
    peers_.erase(found);
  }

  void shut_down(const std::optional<Message>& last_words, Task done) {
    acceptor_.close();
    peers_.clear();
    ids_.clear();
    for (const auto& [connection, stream] : streams_) connection->close(last_words);
    when_empty_ = std::move(done);
    if (streams_.empty()) loop_.post(when_empty_);
  }

  Traffic traffic(const std::string& region) const {
    const auto past = past_traffic_.find(region);
    Traffic traffic = past == past_traffic_.end() ? Traffic{} : past->second;
    for (const auto& [connection, stream] : streams_) {
      if (stream.peer && stream.peer->region == region) add(traffic, *connection);
    }
    return traffic;
  }

 private:
  using Key = std::tuple<Role, std::string, std::uint64_t>;

  struct Stream {
    Endpoint from;
    std::uint64_t arrival = 0;
    std::optional<Peer> peer;  // Once it has said Hello.
  };

  struct Session {
    Key key;
    Streams streams;
  };

  static void add(Traffic& traffic, const Connection& connection) {
    traffic.up += connection.bytes_received();
    traffic.down += connection.bytes_sent();
  }

  // All the ranks of a region get the same one, in a row.
  std::shared_ptr<const Frame> frame_of(const Roster& roster) {
    if (&roster.addresses.list() != &last_roster_.addresses.list()) {
      roster_frame_ = std::make_shared<const Frame>(encode_message(last_roster_ = roster));
    }
    return roster_frame_;
  }

  void accept(Socket socket) {
    std::error_code ignored;
    const Endpoint from = to_endpoint(socket.remote_endpoint(ignored));
    if (strangers_.size() >= options_.max_strangers) strangers_.begin()->second->abort();
    const auto owner = std::make_shared<Connection>(std::move(socket), Side::coordinator, tls_,
                                                    options_.hello_timeout);
    Connection* connection = owner.get();
    streams_[connection] = {from, ++arrivals_};
    strangers_[arrivals_] = connection;
    connection->start(
        {[this, connection](Message message) { receive(*connection, std::move(message)); },
         [this, connection](const std::string& reason, Connection::Loss loss) {
           lose(*connection, reason, loss);
         }},
        [this, connection] { forget(*connection); });
  }

  void receive(Connection& connection, Message message) {
    Stream& stream = streams_.at(&connection);
    if (!stream.peer) {
      const auto* hello = std::get_if<Hello>(&message);
      if (hello == nullptr) fail("a connection must open with a Hello");
      if (!admits(connection, *hello)) return;
      stream.peer = greet(connection, *hello);
      strangers_.erase(stream.arrival);
    } else if (const auto* failure = std::get_if<Failure>(&message);
               failure && failure->transient) {
      lose(connection, failure->reason, Connection::Loss::closed);
    } else if (!std::holds_alternative<Heartbeat>(message)) {
      if (!is_onlooker(stream.peer->role) && (std::holds_alternative<StatusRequest>(message) ||
                                              std::holds_alternative<AnchorRequest>(message))) {
        fail("only a reader or the operator may ask for the status or the anchor");
      }
      handlers_.on_message(*stream.peer, std::move(message));
    }
  }

  bool admits(Connection& connection, const Hello& hello) try {
    if (!tls_) return true;
    if (!connection.transport().is_encrypted()) {
      fail(
          "no certificate was shown, and the coordinator takes only mutual TLS: give "
          "--credentials, or set FARSYNC_CREDENTIALS");
    }
    check_claim(connection.transport().other_side(), hello);
    return true;
  } catch (const Error& error) {
    connection.close(Failure{error.what()});
    lose(connection, error.what(), Connection::Loss::refused);
    return false;
  }

  Peer greet(Connection& connection, const Hello& hello) {
    const Key key{hello.role, hello.region, hello.session};
    const PeerId id = ids_.try_emplace(key, PeerId{++last_id_}).first->second;
    Session& session = peers_.try_emplace(id, Session{key}).first->second;
    if (session.streams.size() == kMaxStreams) fail("a peer may have {} streams", kMaxStreams);
    session.streams.add(connection.shared_from_this());
    connection.establish(options_.timeout, is_onlooker(hello.role) ? kMaxRequestBytes : SIZE_MAX);
    connection.send(Heartbeat{options_.timeout});
    return {id, hello.role, is_onlooker(hello.role) ? "" : hello.region};
  }

  void lose(Connection& connection, const std::string& reason, Connection::Loss loss) {
    const Stream& stream = streams_.at(&connection);
    if (stream.peer) {
      close(stream.peer->id, Failure{reason, true});
      handlers_.on_lost(*stream.peer, reason, loss == Connection::Loss::silent);
    } else if (loss == Connection::Loss::refused) {
      handlers_.on_refused(stream.from, reason);
    } else if (connection.bytes_received() > 0) {
      handlers_.on_stray(stream.from, reason);
    }
  }

  void forget(Connection& connection) {
    const auto stream = streams_.extract(&connection);
    strangers_.erase(stream.mapped().arrival);
    if (const std::optional<Peer>& peer = stream.mapped().peer) {
      add(past_traffic_[peer->region], connection);
    }
    if (when_empty_ && streams_.empty()) loop_.post(when_empty_);
  }

  EventLoop& loop_;
  const Options options_;
  const std::shared_ptr<const Tls> tls_;
  Acceptor acceptor_;
  const Endpoint endpoint_;
  const Handlers handlers_;

  std::map<Connection*, Stream> streams_;           // Every socket that is open, closing ones too.
  std::map<std::uint64_t, Connection*> strangers_;  // Those with no peer, by their arrival.
  std::uint64_t arrivals_ = 0;
  std::map<PeerId, Session> peers_;
  std::map<Key, PeerId> ids_;
  std::uint64_t last_id_ = 0;
  std::map<std::string, Traffic> past_traffic_;
  Roster last_roster_;
  std::shared_ptr<const Frame> roster_frame_;
  Task when_empty_;
};

Server::Server(EventLoop& loop, const Options& options, Handlers handlers)
    : state_(std::make_unique<State>(loop, options, std::move(handlers))) {}

Server::~Server() = default;

Endpoint Server::endpoint() const { return state_->endpoint(); }
void Server::send(PeerId peer, const Message& message) { state_->send(peer, message); }
void Server::limit(PeerId peer, double bits_per_second) { state_->limit(peer, bits_per_second); }
void Server::when_sent(PeerId peer, Task task) { state_->when_sent(peer, std::move(task)); }

void Server::close(PeerId peer, const std::optional<Message>& last_words) {
  state_->close(peer, last_words);
}

void Server::shut_down(const std::optional<Message>& last_words, Task done) {
  state_->shut_down(last_words, std::move(done));
}

Traffic Server::traffic(const std::string& region) const { return state_->traffic(region); }

}  // namespace farsync
