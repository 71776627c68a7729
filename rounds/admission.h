// How a run begins: the first region's model becomes the layout and its weights the anchor, and
// every region whose model matches is given that anchor.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rounds/digests.h"
#include "rounds/membership.h"

namespace farsync::coordinator {

class Admission {
 public:
  Admission(int fragments, Membership& membership, Effects& effects)
      : fragments_(fragments), membership_(membership), effects_(effects) {}

  // These throw if the sender is at fault.
  void receive(const Member& member, Model& message);
  void receive(const Member& member, const Join& message);
  void receive(const Member& member, const AnchorChunk& message);
  void receive(const Member& member, const FrozenChunk& message);
  void receive(const Member& member, const Ready& message);

  void on(const Loaded& event);
  void on(const Stored& event);

  // Null until the first region has joined.
  const std::shared_ptr<const Layout>& layout() const { return layout_; }
  const Digests& digests() const { return digests_; }

  bool uploading() const { return layout_ && !stored_; }
  bool everyone_ready() const;
  std::string waiting_for() const;

 private:
  void review();
  void found(Region& first);
  void admit(Region& region);
  void claim(const Member& member, std::span<const Chunk> chunks, std::size_t chunk);
  void store_if_whole();

  const int fragments_;
  Membership& membership_;
  Effects& effects_;

  std::shared_ptr<const Layout> layout_;
  Digests digests_;
  std::vector<bool> arrived_;
  std::size_t chunks_in_ = 0;
  bool stored_ = false;
};

}  // namespace farsync::coordinator
