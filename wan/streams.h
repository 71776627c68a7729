// The streams between one peer and the coordinator. One TCP stream carries at most its window in
// each round trip, so chunks are striped over several. All else keeps its order on the first.
#pragma once

#include <memory>
#include <vector>

#include "wan/connection.h"

namespace farsync {

class Streams {
 public:
  void add(std::shared_ptr<Connection> stream) {
    stream->serve(backlog_);
    streams_.push_back(std::move(stream));
  }
  std::size_t size() const { return streams_.size(); }
  Backlog& backlog() { return *backlog_; }

  void send(std::shared_ptr<const Frame> frame) { streams_.front()->send(std::move(frame)); }

  // Idle streams take turns, so that each keeps its measure of the link.
  void send(const Message& message) {
    if (payload_of(message).empty()) return streams_.front()->send(message);
    backlog_->add(message);
    for (std::size_t i = 0; i < size(); ++i) {
      if (streams_[turn_++ % size()]->wake()) return;
    }
  }

  // Whichever stream the other side sees closing first, it has heard why.
  void close(const std::optional<Message>& last_words) {
    for (const auto& stream : streams_) stream->close(last_words);
  }

  std::uint64_t bytes_sent() const { return total(&Connection::bytes_sent); }
  std::uint64_t bytes_received() const { return total(&Connection::bytes_received); }

 private:
  std::uint64_t total(std::uint64_t (Connection::*count)() const) const {
    std::uint64_t bytes = 0;
    for (const auto& stream : streams_) bytes += (*stream.*count)();
    return bytes;
  }

  std::vector<std::shared_ptr<Connection>> streams_;
  std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
  std::size_t turn_ = 0;
};

}  // namespace farsync
