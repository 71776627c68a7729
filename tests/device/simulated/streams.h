// A simulated GPU's streams, in the most awkward order that CUDA allows. Nothing runs until the
// host waits for it, and then only what it has been ordered after. So work that lacks an event
// reads stale bytes. A stream that another has waited for then runs ahead as far as it may, and so
// overwrites what it was not told to wait for.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

namespace farsync::test::simulated {

// The runtime's lock guards all of these.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // A place in a queue. One of none is reached already.
  struct Point {
    std::shared_ptr<Queue> queue;
    std::uint64_t position = 0;

    bool reached() const { return !queue || queue->done_ >= position; }

    // Runs what it takes. That fails only if some work says that it is not over.
    bool reach() const;
  };

  explicit Queue(int device) : device_(device) {}

  int device() const { return device_; }
  Point end() { return {shared_from_this(), done_ + items_.size()}; }

  // `work` is called until it returns true.
  void enqueue(std::function<bool()> work) { items_.push_back({{}, std::move(work)}); }
  void wait_for(const Point& point) { items_.push_back({point, nullptr}); }

 private:
  struct Item {
    Point after;
    std::function<bool()> work;
  };

  bool run_next();
  void run_ahead();

  const int device_;
  std::deque<Item> items_;
  std::uint64_t done_ = 0;
};

}  // namespace farsync::test::simulated
