// The streams between one peer and the coordinator. One TCP stream carries at most its window in
// each round trip, so chunks are striped over several. All else keeps its order on the first.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "wan/connection.h"

namespace farsync {

class Streams {
 public:
  void add(std::shared_ptr<Connection> stream) { streams_.push_back(std::move(stream)); }
  std::size_t size() const { return streams_.size(); }

  void send(const Message& message) {
    Frame frame = encode_message(message);
    Connection& stream = frame.payload.empty() ? *streams_.front() : least_busy();
    stream.send(std::move(frame));
  }

  // Whichever stream the other side sees closing first, it has heard why.
  void close(const std::optional<Message>& last_words) {
    for (const auto& stream : streams_) stream->close(last_words);
  }

  std::uint64_t bytes_sent() const { return total(&Connection::bytes_sent); }
  std::uint64_t bytes_received() const { return total(&Connection::bytes_received); }

 private:
  // Kernel buffers hide a backlog, so among streams that look alike it takes turns.
  Connection& least_busy() {
    const std::size_t first = turn_++;
    Connection* best = streams_[first % size()].get();
    for (std::size_t i = 1; i < size(); ++i) {
      Connection* other = streams_[(first + i) % size()].get();
      if (other->queued_bytes() < best->queued_bytes()) best = other;
    }
    return *best;
  }

  std::uint64_t total(std::uint64_t (Connection::*count)() const) const {
    std::uint64_t bytes = 0;
    for (const auto& stream : streams_) bytes += (*stream.*count)();
    return bytes;
  }

  std::vector<std::shared_ptr<Connection>> streams_;
  std::size_t turn_ = 0;
};

}  // namespace farsync
