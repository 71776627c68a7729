// A UCX context and its one worker, set up to receive active messages and to sleep between them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "region_agent/collectives/ucx_library.h"

namespace farsync::collectives {

inline constexpr unsigned kMessageId = 0;
inline constexpr std::string_view kUcxAdvice =
    "check UCX_TLS and UCX_NET_DEVICES; UCX_LOG_LEVEL=warn says more";

class Worker {
 public:
  Worker(ucp_am_recv_callback_t on_message, void* argument);

  ucp_worker_h get() const { return worker_.get(); }
  std::string address() const;

  // Whether the descriptor will now become readable at the next event. If not, there may be one.
  bool arm();
  int descriptor() const;

  // Leaves it allocated for good. Without progress it calls nothing back.
  void abandon();

 private:
  // Counts the workers of this process, for which UCX runs one thread. A forked child inherits the
  // belief that it runs, and would wait in vain for it to accept connections.
  class ThreadUse {
   public:
    ThreadUse();
    ~ThreadUse();

    ThreadUse(const ThreadUse&) = delete;
    ThreadUse& operator=(const ThreadUse&) = delete;

    static void add_for_good() { ++uses; }

   private:
    static inline std::atomic<int> uses = 0;
    static inline std::atomic<pid_t> process = 0;
  };

  void check(ucs_status_t status, std::string_view action) const;

  const UcxLibrary& ucx_ = load_ucx();
  std::unique_ptr<ThreadUse> thread_use_ = std::make_unique<ThreadUse>();
  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_;
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_;
};

}  // namespace farsync::collectives
