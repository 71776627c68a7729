// The anchor and the outer optimizer's state, chunk by chunk. The coordinator moves it forward as
// rounds close, and replaying the log moves it the same way.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "core/layout.h"
#include "core/payload.h"
#include "proto/records.h"

namespace farsync {

// Different chunks may be worked on by different threads at once.
class OuterState {
 public:
  struct Merged {
    Payload codes;  // Of the update.
    Digest digest;
  };

  explicit OuterState(std::shared_ptr<const Layout> layout)
      : layout_(std::move(layout)), chunks_(layout_->synchronised().size()) {}

  const Layout& layout() const { return *layout_; }

  // Sets one chunk of one plane. Fails if it does not fit the layout. For the anchor, it returns
  // the chunk's digest.
  Digest load(const StateChunk& values);

  // `codes` has an entry for each region, which is read if the round counts its samples.
  Merged merge(const RoundClosed& round, std::size_t chunk, std::span<const Payload> codes);

  // These are as they are now. They cost no copy unless they are still held at the next merge.
  Payload anchor(std::size_t chunk) const;
  std::vector<StateChunk> chunks() const;

 private:
  using Values = std::shared_ptr<std::vector<float>>;

  // By Plane: the anchor, and the momentum and the residual once they are in use.
  using State = std::array<Values, 3>;

  std::shared_ptr<const Layout> layout_;
  std::vector<State> chunks_;
};

}  // namespace farsync
