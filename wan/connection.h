// One TCP stream of frames. It keeps itself alive with heartbeats, and ends when the other side has
// been silent for too long.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "proto/frame.h"
#include "wan/backlog.h"
#include "wan/transport.h"

namespace farsync {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  enum class Loss { closed, silent, garbled, refused };

  struct Handlers {
    // If it throws, the connection ends as it does on a bad frame.
    std::function<void(Message)> on_message;

    // Called once at most, and never after `close`.
    std::function<void(const std::string& reason, Loss)> on_lost;
  };

  // Until `establish`, it takes only small frames and sends no heartbeats, and `timeout` runs from
  // now, however many bytes trickle in. `tls` may be null.
  Connection(Socket socket, Side side, std::shared_ptr<const Tls> tls, Seconds timeout);

  // It keeps itself alive from here until the socket is closed, and then calls `on_gone`.
  void start(Handlers handlers, std::function<void()> on_gone = {});
  void establish(Seconds timeout, std::size_t max_frame_bytes = SIZE_MAX);

  // These go ahead of the backlog.
  void send(const Message& message);
  void send(std::shared_ptr<const Frame> frame);

  // It sends from the backlog whenever it has nothing else. `wake` says whether it was idle.
  void serve(std::shared_ptr<Backlog> backlog) { backlog_ = std::move(backlog); }
  bool wake() { return writer_bell_.cancel() > 0; }

  // Sends what is queued, and gives the other side a few seconds to read it. After a Failure or a
  // Halt nothing else matters, so that goes ahead of the queue.
  void close(const std::optional<Message>& last_words = std::nullopt);

  // Closes the socket here and now.
  void abort();

  const Transport& transport() const { return transport_; }
  Time opened_at() const { return opened_at_; }  // When its first frame could leave.
  bool is_established() const { return established_; }
  bool is_open() const { return !closing_; }
  std::uint64_t bytes_sent() const { return bytes_sent_; }
  std::uint64_t bytes_received() const { return bytes_received_; }

 private:
  using Self = std::shared_ptr<Connection>;

  asio::awaitable<void> read_frames(Self self);
  asio::awaitable<Message> read_frame();
  asio::awaitable<void> read_exactly(std::span<std::byte> bytes, std::size_t done,
                                     std::size_t whole);
  std::string cause_of_read_error() const;
  Loss kind_of_loss() const;
  asio::awaitable<void> write_frames(Self self);
  asio::awaitable<std::error_code> write(const Frame& frame);
  asio::awaitable<void> watch(Self self);
  void lose(const std::string& reason, Loss loss);
  bool has_work() const { return !queue_.empty() || (backlog_ && !backlog_->empty()); }

  Transport transport_;
  Socket& socket_ = transport_.socket();
  asio::steady_timer writer_bell_, pacer_, watchdog_;
  Handlers handlers_;
  std::function<void()> on_gone_;

  Seconds timeout_;
  std::size_t max_frame_bytes_;
  bool established_ = false, closing_ = false;
  std::error_code read_error_;  // What ended the frames,
  std::error_code read_ended_;  // and what ended the bytes.
  Time last_read_ = monotonic_now(), last_written_ = last_read_, opened_at_;

  std::deque<std::shared_ptr<const Frame>> queue_;
  std::shared_ptr<Backlog> backlog_;
  bool writing_ = false;
  std::uint64_t bytes_sent_ = 0, bytes_received_ = 0;
};

}  // namespace farsync
