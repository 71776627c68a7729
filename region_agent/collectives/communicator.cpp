#include "region_agent/collectives/communicator.h"

#include <future>
#include <thread>

#include "core/error.h"

namespace farsync::collectives {

void Communicator::call(const std::function<void(const nccl::Library&)>& action) {
  const std::lock_guard lock(mutex_);
  if (released_) fail("the communicator is closed");
  backend_.with_current(stream(), [&] { action(nccl::load()); });
}

void Communicator::connect(const nccl::UniqueId& id, int rank, int ranks) {
  call([&](const nccl::Library& library) {
    nccl::Config config;
    library.check(library.ncclCommInitRankConfig(&comm_, ranks, id, rank, &config));
  });
}

void Communicator::launch(const Calls& calls) {
  call([&](const nccl::Library& library) {
    library.check(library.ncclGroupStart());
    try {
      calls(library, comm_, stream().handle);
    } catch (...) {
      library.ncclGroupEnd();  // The group is this thread's, and PyTorch's next call would join it.
      throw;
    }
    library.check(library.ncclGroupEnd());
  });
}

bool Communicator::is_settled() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && poll();
}

bool Communicator::poll() const {
  if (comm_ == nullptr) return true;
  const nccl::Library& library = nccl::load();
  nccl::Result state{};
  library.check(library.ncclCommGetAsyncError(comm_, &state));
  library.check(state);
  return state == nccl::Result::success;
}

bool Communicator::flush(Time deadline) const try {
  nccl::load().check(nccl::load().ncclCommFinalize(comm_));
  while (!poll()) {
    if (monotonic_now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
} catch (const Error&) {
  return false;
}

void Communicator::release(Ending ending, Seconds limit) {
  backend_.with_current(stream(), [&] {
    const std::lock_guard lock(mutex_);
    released_ = true;
    if (comm_ == nullptr) return;
    const bool flushed = ending == Ending::flush && flush(monotonic_now() + limit / 2);
    (flushed ? nccl::load().ncclCommDestroy : nccl::load().ncclCommAbort)(comm_);
    comm_ = nullptr;
  });
  backend_.record(stream()).wait();
}

// A thread that is left behind keeps this alive, so nobody else comes to wait for the stream's end.
void Communicator::close(Ending ending, Seconds limit) {
  std::packaged_task task(
      [self = shared_from_this(), ending, limit] { self->release(ending, limit); });
  const std::future<void> released = task.get_future();
  std::thread thread(std::move(task));
  const bool in_time = released.wait_for(limit) == std::future_status::ready;
  in_time ? thread.join() : thread.detach();
}

}  // namespace farsync::collectives
