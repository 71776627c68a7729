#include "wan/connection.h"

#include <array>
#include <asio/co_spawn.hpp>

#include "core/error.h"
#include "core/units.h"
#include "wan/checksums.h"

namespace farsync {
namespace {

constexpr std::size_t kMaxFirstFrameBytes = 4096;
constexpr Seconds kLinger{3};
constexpr Seconds kLongestIdle{15};  // Well below the time in which firewalls forget a stream.

}  // namespace

Connection::Connection(Socket socket, Side side, std::shared_ptr<const Tls> tls, Seconds timeout)
    : transport_(std::move(socket), side, std::move(tls)),
      writer_bell_(socket_.get_executor()),
      pacer_(socket_.get_executor()),
      watchdog_(socket_.get_executor()),
      timeout_(timeout),
      max_frame_bytes_(kMaxFirstFrameBytes) {}

void Connection::start(Handlers handlers, std::function<void()> on_gone) {
  handlers_ = std::move(handlers);
  on_gone_ = std::move(on_gone);
  asio::co_spawn(socket_.get_executor(), read_frames(shared_from_this()), rethrow);
  asio::co_spawn(socket_.get_executor(), watch(shared_from_this()), rethrow);
}

void Connection::establish(Seconds timeout, std::size_t max_frame_bytes) {
  established_ = true;
  timeout_ = timeout;
  max_frame_bytes_ = max_frame_bytes;
  last_read_ = monotonic_now();
  watchdog_.cancel();
}

void Connection::send(const Message& message) {
  send(std::make_shared<const Frame>(encode_message(message)));
}

void Connection::send(std::shared_ptr<const Frame> frame) {
  if (closing_) return;
  queue_.push_back(std::move(frame));
  wake();
}

void Connection::close(const std::optional<Message>& last_words) {
  if (closing_) return;
  const bool urgent = last_words && (std::holds_alternative<Failure>(*last_words) ||
                                     std::holds_alternative<Halt>(*last_words));
  if (backlog_ && urgent) backlog_->clear();
  while (backlog_ && !backlog_->empty()) send(backlog_->take());
  if (last_words) send(*last_words);
  closing_ = true;
  last_written_ = monotonic_now();
  writer_bell_.cancel();
  pacer_.cancel();
  watchdog_.cancel();
}

// If the first frame makes no sense, neither will that of another connection.
void Connection::lose(const std::string& reason, Loss loss) {
  if (closing_) return;
  close(Failure{reason, established_ || loss != Loss::garbled});
  handlers_.on_lost(reason, loss);
}

void Connection::abort() {
  if (!socket_.is_open()) return;
  std::error_code ignored;
  closing_ = true;
  socket_.shutdown(Socket::shutdown_both, ignored);  // A forked child may hold the descriptor too.
  socket_.close(ignored);
  writer_bell_.cancel();
  pacer_.cancel();
  watchdog_.cancel();
  if (on_gone_) on_gone_();
}

asio::awaitable<void> Connection::read_frames(Self self) {
  read_error_ = co_await transport_.open();
  opened_at_ = monotonic_now();
  asio::co_spawn(socket_.get_executor(), write_frames(self), rethrow);
  try {
    if (read_error_) fail("{}", cause_of_read_error());
    while (!closing_) {
      Message message = co_await read_frame();
      if (!closing_) handlers_.on_message(std::move(message));
    }
  } catch (const Error& error) {
    lose(error.what(), kind_of_loss());
  }

  // Asio reports the end of a stream only once.
  if (Transport::means_closed(read_error_)) read_ended_ = asio::error::eof;

  // Closing with bytes unread would reset the stream, and the other side might lose our last words.
  std::array<char, 4096> discarded;
  while (!read_ended_) {
    co_await socket_.async_read_some(asio::buffer(discarded),
                                     asio::redirect_error(asio::use_awaitable, read_ended_));
  }
  if ((!writing_ && queue_.empty()) || read_ended_ != asio::error::eof) abort();
}

asio::awaitable<Message> Connection::read_frame() {
  std::array<std::byte, kHeaderBytes> raw;
  co_await read_exactly(raw, 0, kHeaderBytes);
  const FrameHeader header = decode_header(Medium::wire, raw);
  const std::size_t whole = header.frame_bytes();
  if (whole > max_frame_bytes_) {
    fail("an oversized frame: it has {} bytes, and the limit for {} is {}", whole,
         established_ ? "this role" : "a connection's first", max_frame_bytes_);
  }

  std::string control(header.control_bytes, '\0');
  const std::pair<Payload, std::span<std::byte>> body = Payload::allocate(header.payload_bytes);
  co_await read_exactly(std::as_writable_bytes(std::span(control)), kHeaderBytes, whole);
  co_await read_exactly(body.second, kHeaderBytes + control.size(), whole);
  co_return co_await decode_beside(header, std::move(control), body.first);
}

// `done` of the frame's `whole` bytes have been read before.
asio::awaitable<void> Connection::read_exactly(std::span<std::byte> bytes, std::size_t done,
                                               std::size_t whole) {
  while (!bytes.empty()) {
    const std::size_t count = co_await transport_.read_some(bytes, read_error_);
    if (read_error_) {
      const std::string cause = cause_of_read_error();
      if (done == 0) fail("{}", cause);
      fail("a cut frame: {} after {} of {} bytes", cause, done, whole);
    }
    if (established_) last_read_ = monotonic_now();
    bytes_received_ += count;
    bytes = bytes.subspan(count);
    done += count;
  }
}

std::string Connection::cause_of_read_error() const {
  if (Transport::means_closed(read_error_)) return "the connection closed";
  return transport_.refusal(read_error_).value_or(read_error_.message());
}

Connection::Loss Connection::kind_of_loss() const {
  if (!read_error_) return Loss::garbled;
  return !established_ && transport_.refusal(read_error_) ? Loss::refused : Loss::closed;
}

asio::awaitable<void> Connection::write_frames(Self /*self*/) {
  std::error_code error;
  while (socket_.is_open() && !error && !(closing_ && queue_.empty())) {
    if (!has_work()) {
      co_await sleep_until_woken(writer_bell_);
      continue;
    }
    writing_ = true;
    if (queue_.empty()) {
      const Frame chunk = co_await encode_beside(backlog_->take());
      error = co_await write(chunk);
    } else {
      const std::shared_ptr<const Frame> frame = std::move(queue_.front());
      queue_.pop_front();
      error = co_await write(*frame);
    }
    writing_ = false;
  }
  // After an error it is for the reader to report, since the other side's last words may be there.
  queue_.clear();
  socket_.shutdown(Socket::shutdown_send, error);
  if (read_ended_ && closing_) abort();
}

// Only chunks keep to the backlog's limit, and not when last words wait behind them.
asio::awaitable<std::error_code> Connection::write(const Frame& frame) {
  std::array<asio::const_buffer, 2> parts = {
      asio::buffer(frame.head), asio::buffer(frame.payload.bytes().data(), frame.payload.size())};
  std::error_code error;
  for (std::size_t left = frame.size(); left > 0 && !error;) {
    const Time now = monotonic_now();
    const Backlog::Slot slot =
        frame.payload.empty() || closing_ ? Backlog::Slot{left, now} : backlog_->book(now, left);
    if (slot.start > now) co_await sleep_until(pacer_, slot.start);

    const std::size_t of_head = std::min(slot.bytes, parts[0].size());
    const std::array<asio::const_buffer, 2> burst = {asio::buffer(parts[0], of_head),
                                                     asio::buffer(parts[1], slot.bytes - of_head)};
    bytes_sent_ += co_await transport_.write(burst, error);
    last_written_ = monotonic_now();
    parts[0] += of_head;
    parts[1] += slot.bytes - of_head;
    left -= slot.bytes;
  }
  co_return error;
}

asio::awaitable<void> Connection::watch(Self /*self*/) {
  while (socket_.is_open()) {
    const Time now = monotonic_now();
    const Seconds period = std::min(timeout_ / 4, kLongestIdle);
    std::error_code ignored;
    if (closing_) {
      if (now - last_written_ >= kLinger) abort();
    } else if (now - last_read_ >= timeout_ && socket_.available(ignored) == 0) {
      // Both sides may show this reason, so it reads the same from either.
      lose(fmt::format("nothing {} the coordinator for {}",
                       transport_.side() == Side::coordinator ? "reached" : "came from",
                       format_duration(timeout_)),
           Loss::silent);
    } else if (established_ && now - last_written_ >= period && !writing_ && queue_.empty()) {
      send(Heartbeat{});
    }
    if (!socket_.is_open()) break;
    co_await sleep_until(watchdog_, closing_ ? last_written_ + kLinger : now + period / 2);
  }
}

}  // namespace farsync
