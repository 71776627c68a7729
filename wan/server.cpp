#include "wan/server.h"

#include <asio/co_spawn.hpp>
#include <map>
#include <tuple>

#include "core/error.h"
#include "core/link.h"
#include "wan/streams.h"

namespace farsync {
namespace {

constexpr Seconds kHelloTimeout{10};

}  // namespace

class Server::State {
 public:
  State(EventLoop& loop, const Options& options, Handlers handlers)
      : loop_(loop),
        acceptor_(listen_on(loop.context(), options.listen, options.insecure)),
        endpoint_(to_endpoint(acceptor_.local_endpoint())),
        timeout_(options.timeout),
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
    const auto owner = std::make_shared<Connection>(std::move(socket),
                                                    Connection::Side::coordinator, kHelloTimeout);
    Connection* connection = owner.get();
    streams_[connection] = {from};
    connection->start(
        {[this, connection](Message message) { receive(*connection, std::move(message)); },
         [this, connection](const std::string& reason, Connection::Loss loss) {
           lose(*connection, reason, loss == Connection::Loss::silent);
         }},
        [this, connection] { forget(*connection); });
  }

  void receive(Connection& connection, Message message) {
    Stream& stream = streams_.at(&connection);
    if (!stream.peer) {
      const auto* hello = std::get_if<Hello>(&message);
      if (hello == nullptr) fail("a connection must open with a Hello");
      stream.peer = greet(connection, *hello);
    } else if (const auto* failure = std::get_if<Failure>(&message);
               failure && failure->transient) {
      lose(connection, failure->reason, false);
    } else if (!std::holds_alternative<Heartbeat>(message)) {
      handlers_.on_message(*stream.peer, std::move(message));
    }
  }

  Peer greet(Connection& connection, const Hello& hello) {
    const Key key{hello.role, hello.region, hello.session};
    const PeerId id = ids_.try_emplace(key, PeerId{++last_id_}).first->second;
    Session& session = peers_.try_emplace(id, Session{key}).first->second;
    if (session.streams.size() == kMaxStreams) fail("a peer may have {} streams", kMaxStreams);
    session.streams.add(connection.shared_from_this());
    connection.establish(timeout_);
    connection.send(Heartbeat{timeout_});
    return {id, hello.role, hello.role >= Role::reader ? "" : hello.region};
  }

  void lose(Connection& connection, const std::string& reason, bool silent) {
    const Stream& stream = streams_.at(&connection);
    if (stream.peer) {
      close(stream.peer->id, Failure{reason, true});
      handlers_.on_lost(*stream.peer, reason, silent);
    } else if (connection.bytes_received() > 0) {
      handlers_.on_stray(stream.from, reason);
    }
  }

  void forget(Connection& connection) {
    const auto stream = streams_.extract(&connection);
    if (const std::optional<Peer>& peer = stream.mapped().peer) {
      add(past_traffic_[peer->region], connection);
    }
    if (when_empty_ && streams_.empty()) loop_.post(when_empty_);
  }

  EventLoop& loop_;
  Acceptor acceptor_;
  const Endpoint endpoint_;
  const Seconds timeout_;
  const Handlers handlers_;

  std::map<Connection*, Stream> streams_;  // Every socket that is open, closing ones too.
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
