#include "wan/client.h"

#include <asio/co_spawn.hpp>

#include "core/link.h"
#include "core/random_id.h"
#include "core/units.h"
#include "wan/streams.h"

namespace farsync {
namespace {

constexpr Seconds kConnectTimeout{10};
constexpr Seconds kFirstPause{0.05}, kLongestPause{0.5};
constexpr Seconds kLeastGauging{0.1};

}  // namespace

class Client::State {
 public:
  State(EventLoop& loop, Options options, Handlers handlers)
      : loop_(loop),
        options_(std::move(options)),
        hello_{options_.role, options_.region, random_id()},
        handlers_(std::move(handlers)) {
    spawn(connect_first());
  }

  void send(const Message& message) {
    if (generation_ == 0 && streams_.size() == 0) {
      early_.push_back(message);
    } else if (generation_ == 0 || answered_) {
      streams_.send(message);
    }
  }

  void widen(int streams) {
    wanted_ = std::max(wanted_, streams);
    if (!answered_) return;
    if (fastest_) wanted_ = std::max(wanted_, streams_for(*fastest_, rtt_));
    for (; opened_ < wanted_; ++opened_) spawn(connect_another(generation_));
  }

  void follow_link(int sharers) {
    fastest_ = kAssumedBitsPerSecond / sharers;
    widen(wanted_);
  }

  // A connection that ends as soon as it is made is not tried again at once.
  void reconnect(const std::string& reason) {
    if (closed_ || streams_.size() == 0) return;
    streams_.close(Failure{reason, true});
    past_ = traffic();
    streams_ = {};
    ++generation_;
    opened_ = 1;
    answered_ = false;
    hello_.session = random_id();
    if (monotonic_now() - connected_at_ > 2 * kLongestPause) pause_ = {};
    spawn(connect_again());
  }

  void close(const std::optional<Message>& last_words, Task done) {
    closed_ = true;
    streams_.close(last_words);
    if (done) when_gone_ = std::move(done);
    call_if_gone();
  }

  void when_connected(Task task) {
    when_connected_ = std::move(task);
    if (streams_.size() > 0) loop_.post(when_connected_);
  }

  void when_answered(std::function<void(Seconds)> task) { when_answered_ = std::move(task); }

  int streams() const { return static_cast<int>(streams_.size()); }
  const std::string& local_host() const { return local_host_; }
  Traffic traffic() const {
    return {past_.up + streams_.bytes_sent(), past_.down + streams_.bytes_received()};
  }

 private:
  void spawn(asio::awaitable<void> work) {
    asio::co_spawn(loop_.context(), std::move(work), [this](const std::exception_ptr& thrown) {
      try {
        rethrow(thrown);
      } catch (const Error& error) {
        lose(error);
      }
    });
  }

  asio::awaitable<void> connect_first() {
    load_credentials();
    const Time deadline = monotonic_now() + options_.patience;
    const std::string where = options_.coordinator.text();
    asio::steady_timer timer(loop_.context());
    for (Seconds pause = kFirstPause; !closed_; pause = std::min(pause * 2, kLongestPause)) {
      const std::error_code error = co_await try_every_address();
      if (!error) co_return;
      if (monotonic_now() >= deadline) {
        fail("cannot reach the coordinator at {}: {}", where, error.message());
      }
      if (pause == kFirstPause && handlers_.on_waiting) {
        handlers_.on_waiting(fmt::format("waiting up to {} for the coordinator at {}: {}",
                                         format_duration(options_.patience), where,
                                         error.message()));
      }
      co_await sleep_until(timer, monotonic_now() + pause);
    }
  }

  void load_credentials() {
    const std::string& directory = options_.security.credentials;
    if (!directory.empty()) tls_ = std::make_shared<Tls>(directory, Side::peer);
  }

  // A certificate may run out in the middle of a run. The peer then waits, as it would for a
  // coordinator that is away, and goes on once the files have been renewed.
  void note_refusal(const std::string& refusal) {
    if (std::exchange(last_refusal_, refusal) != refusal && handlers_.on_waiting) {
      handlers_.on_waiting(
          fmt::format("cannot reconnect to the coordinator at {}, and will keep trying: {}",
                      options_.coordinator.text(), refusal));
    }
  }

  bool reload_credentials() try {
    load_credentials();
    return true;
  } catch (const Error& error) {  // They may be half renewed.
    note_refusal(error.what());
    return false;
  }

  void on_stream_lost(const Connection& stream, const std::string& reason, Connection::Loss loss) {
    if (loss != Connection::Loss::refused) {
      drop(reason, loss == Connection::Loss::garbled && !stream.is_established());
    } else if (ever_answered_) {
      note_refusal(reason);
      drop(reason);
    } else {
      lose({Error::Cause::failed, fmt::format("cannot connect to the coordinator at {}: {}",
                                              options_.coordinator.text(), reason)});
    }
  }

  asio::awaitable<void> connect_again() {
    asio::steady_timer timer(loop_.context());
    while (!closed_) {
      co_await sleep_until(timer, monotonic_now() + pause_);
      pause_ = std::clamp(pause_ * 2, kFirstPause, kLongestPause);
      if (closed_ || !reload_credentials()) continue;
      if (!co_await try_every_address()) co_return;
    }
  }

  asio::awaitable<std::error_code> try_every_address() {
    std::error_code error;
    asio::ip::tcp::resolver resolver(loop_.context());
    const std::string port = std::to_string(options_.coordinator.port);
    const auto addresses = co_await resolver.async_resolve(
        options_.coordinator.host, port, asio::redirect_error(asio::use_awaitable, error));
    for (const auto& each : addresses) {
      address_ = each.endpoint();
      if (!options_.security.may_leave_loopback() && !address_.address().is_loopback()) {
        refuse(
            "the coordinator's address {} is not on loopback, and the model would travel "
            "unencrypted: set FARSYNC_CREDENTIALS, or set FARSYNC_INSECURE=1 if that network is "
            "private",
            options_.coordinator.text());
      }
      error = co_await connect(generation_);
      if (!error) break;
    }
    co_return error;
  }

  asio::awaitable<void> connect_another(int generation) {
    const std::error_code error = co_await connect(generation);
    if (error && generation == generation_) drop("cannot open another stream: " + error.message());
  }

  asio::awaitable<std::error_code> connect(int generation) {
    Socket socket(loop_.context());
    Timer deadline(loop_);
    deadline.after(kConnectTimeout, [&socket] { socket.close(); });
    std::error_code error;
    co_await socket.async_connect(address_, asio::redirect_error(asio::use_awaitable, error));
    if (!socket.is_open()) co_return asio::error::make_error_code(asio::error::timed_out);
    if (!error && !closed_ && generation == generation_) adopt(std::move(socket));
    co_return error;
  }

  void adopt(Socket socket) {
    tune(socket);
    std::error_code ignored;
    local_host_ = socket.local_endpoint(ignored).address().to_string();
    const auto stream = std::make_shared<Connection>(std::move(socket), Side::peer, tls_, timeout_);
    const auto on_lost = [this, raw = stream.get()](const std::string& reason,
                                                    Connection::Loss loss) {
      on_stream_lost(*raw, reason, loss);
    };
    stream->start(
        {[this, raw = stream.get()](Message message) { receive(*raw, std::move(message)); },
         on_lost},
        [this] {
          --open_;
          call_if_gone();
        });
    ++open_;
    stream->send(hello_);
    streams_.add(stream);
    for (const Message& message : std::exchange(early_, {})) streams_.send(message);
    if (streams_.size() > 1) return;
    connected_at_ = monotonic_now();
    if (generation_ == 0 && when_connected_) when_connected_();
  }

  void receive(Connection& stream, Message message) {
    if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
      if (heartbeat->cap > 0) streams_.backlog().limit(heartbeat->cap);
      if (heartbeat->timeout == Seconds{}) return;
      stream.establish(timeout_ = heartbeat->timeout);
      if (std::exchange(answered_, true)) return;
      ever_answered_ = true;
      last_refusal_.clear();
      rtt_ = monotonic_now() - stream.opened_at();
      widen(wanted_);
      if (when_answered_) when_answered_(rtt_);
      // Not sooner: a proxy takes connections whether or not the coordinator is behind it.
      if (generation_ > 0) handlers_.on_reconnected();
    } else if (const auto* failure = std::get_if<Failure>(&message)) {
      if (failure->transient) return drop(failure->reason);
      lose({Error::Cause::failed, failure->reason});
    } else {
      if (fastest_) gauge();
      handlers_.on_message(std::move(message));
    }
  }

  // It goes by what arrives, since bytes that were sent may only have reached a buffer. Within one
  // round trip, windows come in bursts, and so does what piled up while this thread was held up. So
  // a rate counts once it has lasted through two spells.
  void gauge() {
    const Time now = monotonic_now();
    if (now - gauged_at_ < std::max(2 * rtt_, kLeastGauging)) return;
    const std::uint64_t bytes = traffic().down;
    const auto bits = static_cast<double>(8 * (bytes - std::exchange(gauged_bytes_, bytes)));
    const double rate = bits / (now - std::exchange(gauged_at_, now)).count();
    fastest_ = std::max(*fastest_, std::min(rate, std::exchange(last_rate_, rate)));
    widen(wanted_);
  }

  void drop(const std::string& cause, bool for_good = false) {
    if (closed_) return;
    const std::string reason =
        fmt::format("lost the coordinator at {}: {}", options_.coordinator.text(), cause);
    if (for_good || !handlers_.on_dropped) return lose({Error::Cause::failed, reason});
    reconnect(cause);
    handlers_.on_dropped(reason);
  }

  void lose(const Error& error) {
    if (closed_) return;
    close(Failure{error.what()}, {});
    handlers_.on_lost(error);
  }

  void call_if_gone() {
    if (closed_ && open_ == 0 && when_gone_) loop_.post(std::exchange(when_gone_, {}));
  }

  EventLoop& loop_;
  const Options options_;
  Hello hello_;
  const Handlers handlers_;

  asio::ip::tcp::endpoint address_;
  std::shared_ptr<const Tls> tls_;
  std::string local_host_, last_refusal_;
  Streams streams_;
  std::vector<Message> early_;
  int wanted_ = 1, opened_ = 1;  // Streams of this connection.
  int open_ = 0;                 // Sockets of any.
  int generation_ = 0;           // How many connections have ended.
  Seconds timeout_ = options_.timeout, pause_{};
  Time connected_at_, gauged_at_;
  Seconds rtt_{};
  std::optional<double> fastest_;  // In bits per second, if it follows the link.
  double last_rate_ = 0;
  std::uint64_t gauged_bytes_ = 0;
  Traffic past_;
  bool answered_ = false, ever_answered_ = false, closed_ = false;
  Task when_connected_, when_gone_;
  std::function<void(Seconds)> when_answered_;
};

Client::Client(EventLoop& loop, Options options, Handlers handlers)
    : state_(std::make_unique<State>(loop, std::move(options), std::move(handlers))) {}

Client::~Client() = default;

void Client::send(const Message& message) { state_->send(message); }
void Client::reconnect(const std::string& reason) { state_->reconnect(reason); }
void Client::widen(int streams) { state_->widen(streams); }
void Client::follow_link(int sharers) { state_->follow_link(sharers); }
int Client::streams() const { return state_->streams(); }
void Client::when_connected(Task task) { state_->when_connected(std::move(task)); }
std::string Client::local_host() const { return state_->local_host(); }
Traffic Client::traffic() const { return state_->traffic(); }

void Client::when_answered(std::function<void(Seconds)> task) {
  state_->when_answered(std::move(task));
}

void Client::close(const std::optional<Message>& last_words, Task done) {
  state_->close(last_words, std::move(done));
}

}  // namespace farsync
