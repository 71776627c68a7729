// Waiting inside Asio's coroutines.
#pragma once

#include <utility>  // Asio 1.22 forgets it.

#include <asio/awaitable.hpp>
#include <asio/redirect_error.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>

#include "core/time.h"

namespace farsync {

inline std::chrono::steady_clock::time_point to_steady(Time time) {
  return std::chrono::ceil<std::chrono::steady_clock::duration>(time);
}

// Cancelling the timer ends the sleep early, so it also serves as a condition variable.
inline asio::awaitable<void> sleep_until(asio::steady_timer& timer, Time time) {
  std::error_code woken;
  timer.expires_at(to_steady(time));
  co_await timer.async_wait(asio::redirect_error(asio::use_awaitable, woken));
}

inline asio::awaitable<void> sleep_until_woken(asio::steady_timer& timer) {
  return sleep_until(timer, monotonic_now() + std::chrono::hours(24));
}

}  // namespace farsync
