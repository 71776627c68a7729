// One TCP stream of frames. It keeps itself alive with heartbeats, and ends when the other side has
// been silent for too long.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "proto/frame.h"
#include "wan/socket.h"

namespace farsync {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    // If it throws, the connection ends as it does on a bad frame.
    std::function<void(Message)> on_message;

    // Called once at most, and never after `close`.
    std::function<void(const std::string& reason)> on_lost;
  };

  enum class Side { coordinator, peer };

  // Until `establish`, it takes only small frames and sends no heartbeats.
  Connection(Socket socket, Side side, Seconds timeout);

  // It keeps itself alive from here until the socket is closed, and then calls `on_gone`.
  void start(Handlers handlers, std::function<void()> on_gone = {});
  void establish(Seconds timeout);

  void send(Frame frame);

  // Sends what is queued, and gives the other side a few seconds to read it. After a Failure
  // nothing else matters, so that goes ahead of the queue.
  void close(const std::optional<Message>& last_words = std::nullopt);

  bool is_open() const { return !closing_; }
  std::size_t queued_bytes() const { return queued_bytes_; }
  std::uint64_t bytes_sent() const { return bytes_sent_; }
  std::uint64_t bytes_received() const { return bytes_received_; }

 private:
  using Self = std::shared_ptr<Connection>;

  asio::awaitable<void> read_frames(Self self);
  asio::awaitable<Message> read_frame();
  asio::awaitable<void> read_exactly(std::span<std::byte> bytes, std::size_t done,
                                     std::size_t whole);
  asio::awaitable<void> write_frames(Self self);
  asio::awaitable<void> watch(Self self);
  void lose(const std::string& reason);
  void abort();

  Socket socket_;
  asio::steady_timer writer_bell_, watchdog_;
  Handlers handlers_;
  std::function<void()> on_gone_;

  const Side side_;
  Seconds timeout_;
  bool established_ = false, closing_ = false;
  std::error_code read_ended_;
  Time last_read_ = monotonic_now(), last_written_ = last_read_;

  std::deque<Frame> queue_;
  std::size_t queued_bytes_ = 0;
  std::uint64_t bytes_sent_ = 0, bytes_received_ = 0;
};

}  // namespace farsync
