#include "wan/checksums.h"

#include <algorithm>
#include <asio/co_spawn.hpp>
#include <asio/detail/signal_blocker.hpp>
#include <asio/thread_pool.hpp>
#include <optional>

#include "wan/event_loop.h"

namespace farsync {
namespace {

// A smaller payload is summed in less time than it takes to change threads twice.
constexpr std::size_t kLargePayload = 256 << 10;

// A loop has one of these from its first large payload on. Asio ends it before the loop's sockets.
class Threads final : public asio::execution_context::service {
 public:
  using key_type = Threads;  // NOLINT(readability-identifier-naming)

  explicit Threads(asio::execution_context& loop) : service(loop) {
    const asio::detail::signal_blocker inherited_by_the_threads;
    pool_.emplace(std::clamp(usable_cores() / 4, 1, 4));
  }

  static asio::thread_pool& of(const asio::any_io_executor& loop) {
    return *asio::use_service<Threads>(asio::query(loop, asio::execution::context)).pool_;
  }

 private:
  void shutdown() override { pool_.reset(); }

  std::optional<asio::thread_pool> pool_;
};

asio::awaitable<Frame> encode(Message message) { co_return encode_message(message); }

asio::awaitable<Message> decode(FrameHeader header, std::string control, Payload payload) {
  co_return decode_message(header, control, payload);
}

template <class Result>
asio::awaitable<Result> perform(asio::awaitable<Result> work, std::size_t payload_bytes) {
  if (payload_bytes < kLargePayload) co_return co_await std::move(work);
  asio::thread_pool& pool = Threads::of(co_await asio::this_coro::executor);
  co_return co_await asio::co_spawn(pool, std::move(work), asio::use_awaitable);
}

}  // namespace

asio::awaitable<Frame> encode_beside(Message message) {
  const std::size_t bytes = payload_of(message).size();
  return perform(encode(std::move(message)), bytes);
}

asio::awaitable<Message> decode_beside(FrameHeader header, std::string control, Payload payload) {
  return perform(decode(header, std::move(control), std::move(payload)), header.payload_bytes);
}

}  // namespace farsync
