#include "wan/emulator.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "core/random.h"
#include "wan/socket.h"

#include <asio/co_spawn.hpp>
#include <asio/post.hpp>
#include <asio/write.hpp>

namespace farsync {
namespace {

// Streams take turns on the line in bursts of about this long.
constexpr Seconds kBurst{0.002};
constexpr double kSmallestBurstBytes = 256, kLargestBurstBytes = 256 << 10;

// Reading this far ahead of the line keeps it busy although timers fire late.
constexpr Seconds kReadAhead{0.01};

// What a receiver that does not read can leave waiting here before its sender is held up.
constexpr std::size_t kMaxOverdueBytes = 16 << 20;

// One direction of the link.
class Line {
 public:
  struct Turn {
    Time departure, arrival;  // Of the last of the bytes.
  };

  Line(Link link, std::uint64_t seed) : link_(std::move(link)), random_(seed) {
    std::swap(script_, link_.events);
  }

  void start_script() {
    if (script_.empty()) return;
    std::swap(script_, link_.events);
    origin_ = monotonic_now();
  }

  std::size_t burst_bytes() const {
    const double bits_per_second = state_at(link_, monotonic_now() - origin_).bits_per_second;
    return static_cast<std::size_t>(
        std::clamp(bits_per_second / 8 * kBurst.count(), kSmallestBurstBytes, kLargestBurstBytes));
  }

  // Takes the next turn on the line.
  Turn occupy(std::size_t bytes) {
    const Seconds left = departure(link_, std::max(busy_until_, monotonic_now()) - origin_,
                                   static_cast<double>(bytes),
                                   [](const LinkState& state) { return state.bits_per_second; });
    busy_until_ = origin_ + left;
    const Seconds jitter = link_.jitter.value_or(Seconds{}) * random_.uniform();
    return {busy_until_, busy_until_ + (state_at(link_, left).rtt + jitter) / 2};
  }

 private:
  Link link_;
  std::vector<LinkEvent> script_;  // The link's events, until they start.
  Random random_;
  Time origin_, busy_until_;
};

// One direction of one connection.
class Pump {
 public:
  static void start(const std::shared_ptr<Socket>& from, const std::shared_ptr<Socket>& to,
                    Line& line) {
    const auto pump = std::make_shared<Pump>(from, to, line);
    asio::co_spawn(from->get_executor(), pump->read(pump), rethrow);
    asio::co_spawn(from->get_executor(), pump->write(pump), rethrow);
  }

  Pump(std::shared_ptr<Socket> from, std::shared_ptr<Socket> to, Line& line)
      : from_(std::move(from)),
        to_(std::move(to)),
        line_(line),
        reader_timer_(from_->get_executor()),
        writer_timer_(from_->get_executor()) {}

 private:
  struct Burst {
    Time arrival;
    std::vector<char> bytes;  // None: the end of the stream.
  };

  asio::awaitable<void> read(std::shared_ptr<Pump> /*self*/) {
    std::vector<char> buffer(static_cast<std::size_t>(kLargestBurstBytes));
    for (std::error_code ended; !ended;) {
      const std::size_t count =
          co_await from_->async_read_some(asio::buffer(buffer, line_.burst_bytes()),
                                          asio::redirect_error(asio::use_awaitable, ended));
      const Line::Turn turn = line_.occupy(count);
      if (in_flight_.empty()) writer_timer_.cancel();
      in_flight_.push_back({turn.arrival, {buffer.begin(), buffer.begin() + count}});
      bytes_in_flight_ += count;

      if (turn.departure - kReadAhead > monotonic_now()) {
        co_await sleep_until(reader_timer_, turn.departure - kReadAhead);
      }
      while (backed_up()) co_await sleep_until(reader_timer_, monotonic_now() + kBurst);
    }
  }

  bool backed_up() const {
    return bytes_in_flight_ > kMaxOverdueBytes &&
           in_flight_.front().arrival + kReadAhead < monotonic_now();
  }

  asio::awaitable<void> write(std::shared_ptr<Pump> /*self*/) {
    std::error_code error;  // Once the receiver is gone, the rest is read and dropped.
    while (true) {
      while (in_flight_.empty()) co_await sleep_until_woken(writer_timer_);
      const Burst& burst = in_flight_.front();
      if (burst.arrival > monotonic_now()) co_await sleep_until(writer_timer_, burst.arrival);
      if (burst.bytes.empty()) break;
      co_await asio::async_write(*to_, asio::buffer(burst.bytes),
                                 asio::redirect_error(asio::use_awaitable, error));
      bytes_in_flight_ -= burst.bytes.size();
      in_flight_.pop_front();
    }
    to_->shutdown(Socket::shutdown_send, error);
  }

  const std::shared_ptr<Socket> from_, to_;
  Line& line_;
  asio::steady_timer reader_timer_, writer_timer_;
  std::deque<Burst> in_flight_;
  std::size_t bytes_in_flight_ = 0;
};

}  // namespace

class EmulatedLink::State {
 public:
  State(EventLoop& loop, const Link& link, const Endpoint& far_end)
      : acceptor_(listen_on(loop.context(), {"127.0.0.1", 0}, /*anywhere=*/false)),
        near_end_(to_endpoint(acceptor_.local_endpoint())),
        far_end_(asio::ip::make_address(far_end.host), far_end.port),
        up_(link, 0),
        down_(link, 1) {
    const auto on_socket = [this](Socket near) {
      asio::co_spawn(acceptor_.get_executor(), relay(std::make_shared<Socket>(std::move(near))),
                     rethrow);
    };
    asio::co_spawn(loop.context(), accept_all(acceptor_, on_socket), rethrow);
  }

  const Endpoint& near_end() const { return near_end_; }

  void start_script() {
    asio::post(acceptor_.get_executor(), [this] {
      up_.start_script();
      down_.start_script();
    });
  }

 private:
  asio::awaitable<void> relay(std::shared_ptr<Socket> near) {
    const auto far = std::make_shared<Socket>(acceptor_.get_executor());
    std::error_code error;
    co_await far->async_connect(far_end_, asio::redirect_error(asio::use_awaitable, error));
    if (error) co_return;
    tune(*far);
    Pump::start(near, far, up_);
    Pump::start(far, near, down_);
  }

  Acceptor acceptor_;
  const Endpoint near_end_;
  const asio::ip::tcp::endpoint far_end_;
  Line up_, down_;
};

EmulatedLink::EmulatedLink(EventLoop& loop, const Link& link, const Endpoint& far_end)
    : state_(std::make_unique<State>(loop, link, far_end)) {}

EmulatedLink::~EmulatedLink() = default;

Endpoint EmulatedLink::near_end() const { return state_->near_end(); }
void EmulatedLink::start_script() { state_->start_script(); }

}  // namespace farsync
