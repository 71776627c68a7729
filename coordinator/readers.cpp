#include "coordinator/readers.h"

#include "core/error.h"

namespace farsync {

void Readers::request_anchor(PeerId reader) {
  if (state_ == nullptr) {
    server_.close(reader, Failure{"the run has no anchor yet: its first region has not joined"});
  } else if (at_rest_) {
    send_anchor(reader);
  } else {
    waiting_.push_back(reader);
  }
}

void Readers::publish(const OuterState& state, Round round, Step step) {
  state_ = &state;
  round_ = round;
  step_ = step;
  at_rest_ = true;
  for (const PeerId reader : std::exchange(waiting_, {})) send_anchor(reader);
}

void Readers::send_anchor(PeerId reader) {
  const Layout& layout = state_->layout();
  const Model model{{layout.tensors().begin(), layout.tensors().end()}};
  server_.send(reader, Manifest{model, layout.fragment_count(), round_, step_});
  for (const Chunk& chunk : layout.synchronised()) {
    server_.send(reader, AnchorChunk{chunk.index, state_->anchor(chunk.index)});
  }
  if (!layout.unsynchronised().empty()) send_frozen(reader, nullptr);
}

// A frozen base can be far larger than what is trained, so it is kept on disk alone, and read no
// faster than it leaves.
void Readers::send_frozen(PeerId reader, std::shared_ptr<FrozenReader> file) {
  constexpr std::size_t kBatchBytes = 8 << 20;
  log_reader_.post([this, reader, file = std::move(file)]() mutable {
    try {
      if (!file) file = std::make_shared<FrozenReader>(disk_);
      for (std::size_t bytes = 0; bytes < kBatchBytes;) {
        const std::optional<FrozenChunk> chunk = file->next();
        if (!chunk) return;
        bytes += chunk->payload.size();
        loop_.post([this, reader, chunk] { server_.send(reader, *chunk); });
      }
      loop_.post([this, reader, file] {
        server_.when_sent(reader, [this, reader, file] { send_frozen(reader, file); });
      });
    } catch (const Error& error) {
      loop_.post(
          [this, reader, failure = Failure{error.what()}] { server_.close(reader, failure); });
    }
  });
}

}  // namespace farsync
