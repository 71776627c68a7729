#include "wan/client.h"

#include <asio/co_spawn.hpp>
#include <cstdlib>
#include <random>

#include "core/units.h"
#include "wan/streams.h"

namespace farsync {
namespace {

constexpr Seconds kConnectTimeout{10};
constexpr Seconds kFirstPause{0.05}, kLongestPause{1};

std::uint64_t new_session() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

}  // namespace

class Client::State {
 public:
  State(EventLoop& loop, Options options, Handlers handlers)
      : loop_(loop),
        options_(std::move(options)),
        hello_{options_.role, options_.region, new_session()},
        handlers_(std::move(handlers)) {
    spawn(connect_first());
  }

  void send(const Message& message) {
    if (streams_.size() > 0) {
      streams_.send(message);
    } else {
      early_.push_back(message);
    }
  }

  void widen(int streams) {
    for (; wanted_ < streams; ++wanted_) spawn(connect_another());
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

  const std::string& local_host() const { return local_host_; }
  Traffic traffic() const { return {streams_.bytes_sent(), streams_.bytes_received()}; }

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

  asio::awaitable<std::error_code> try_every_address() {
    std::error_code error;
    asio::ip::tcp::resolver resolver(loop_.context());
    const std::string port = std::to_string(options_.coordinator.port);
    const auto addresses = co_await resolver.async_resolve(
        options_.coordinator.host, port, asio::redirect_error(asio::use_awaitable, error));
    for (const auto& each : addresses) {
      address_ = each.endpoint();
      if (!options_.insecure && !address_.address().is_loopback()) {
        refuse(
            "the coordinator's address {} is not on loopback, and the model would travel "
            "unencrypted: set FARSYNC_INSECURE=1 if that network is private",
            options_.coordinator.text());
      }
      error = co_await connect();
      if (!error) break;
    }
    co_return error;
  }

  asio::awaitable<void> connect_another() {
    const std::error_code error = co_await connect();
    if (error) fail("cannot open another stream to the coordinator: {}", error.message());
  }

  asio::awaitable<std::error_code> connect() {
    Socket socket(loop_.context());
    Timer deadline(loop_);
    deadline.after(kConnectTimeout, [&socket] { socket.close(); });
    std::error_code error;
    co_await socket.async_connect(address_, asio::redirect_error(asio::use_awaitable, error));
    if (!socket.is_open()) co_return asio::error::make_error_code(asio::error::timed_out);
    if (!error && !closed_) adopt(std::move(socket));
    co_return error;
  }

  void adopt(Socket socket) {
    tune(socket);
    std::error_code ignored;
    local_host_ = socket.local_endpoint(ignored).address().to_string();
    const auto stream =
        std::make_shared<Connection>(std::move(socket), Connection::Side::peer, options_.timeout);
    stream->start(
        {[this, raw = stream.get()](Message message) { receive(*raw, std::move(message)); },
         [this](const std::string& reason) {
           lose({Error::Cause::failed, fmt::format("lost the coordinator at {}: {}",
                                                   options_.coordinator.text(), reason)});
         }},
        [this] {
          --open_;
          call_if_gone();
        });
    ++open_;
    stream->send(encode_message(hello_));
    streams_.add(stream);
    for (const Message& message : std::exchange(early_, {})) streams_.send(message);
    if (streams_.size() == 1 && when_connected_) when_connected_();
  }

  void receive(Connection& stream, Message message) {
    if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
      if (heartbeat->timeout > Seconds{}) stream.establish(heartbeat->timeout);
    } else if (const auto* failure = std::get_if<Failure>(&message)) {
      lose({Error::Cause::failed, failure->reason});
    } else {
      handlers_.on_message(std::move(message));
    }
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
  const Hello hello_;
  const Handlers handlers_;

  asio::ip::tcp::endpoint address_;
  std::string local_host_;
  Streams streams_;
  std::vector<Message> early_;
  int wanted_ = 1, open_ = 0;
  bool closed_ = false;
  Task when_connected_, when_gone_;
};

Client::Client(EventLoop& loop, Options options, Handlers handlers)
    : state_(std::make_unique<State>(loop, std::move(options), std::move(handlers))) {}

Client::~Client() = default;

void Client::send(const Message& message) { state_->send(message); }
void Client::widen(int streams) { state_->widen(streams); }
void Client::when_connected(Task task) { state_->when_connected(std::move(task)); }
std::string Client::local_host() const { return state_->local_host(); }
Traffic Client::traffic() const { return state_->traffic(); }

void Client::close(const std::optional<Message>& last_words, Task done) {
  state_->close(last_words, std::move(done));
}

bool insecure_by_environment() {
  const char* value = std::getenv("FARSYNC_INSECURE");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace farsync
