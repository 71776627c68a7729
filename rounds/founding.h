// How a run gets its first anchor. In a new run, the first region's model becomes the layout and
// its weights the anchor. In one whose directory was lost, the region with the newest anchor gives
// it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rounds/membership.h"

namespace farsync::coordinator {

class Founding {
 public:
  // With no id, the run is to be recovered.
  Founding(Context& context, Membership& membership, RunId id)
      : context_(context), membership_(membership), id_(id) {}

  // These throw if the sender is at fault.
  void receive(const Member& member, const AnchorChunk& message);
  void receive(const Member& member, const FrozenChunk& message);

  void on(const Loaded& event);
  void review();

  // Set once the anchor is whole and on its way to the disk.
  const std::shared_ptr<const History>& result() const { return result_; }

  bool recovering() const { return id_ == RunId{}; }
  std::optional<std::string> waiting_for() const;

 private:
  struct Upload {
    Region& from;
    Ticket ticket;
    History history;
    std::vector<bool> arrived;
    std::size_t taken = 0;
  };

  Region* choose();
  void begin(Region& region);
  bool claim(const Member& member, std::size_t chunk, bool synchronised);
  void count_chunk();

  Context& context_;
  Membership& membership_;
  const RunId id_;
  std::optional<Upload> upload_;
  std::shared_ptr<const History> result_;
};

// Whether all its ranks have said what they have.
inline bool has_joined(const Region& region) {
  return region.crew && region.crew->stage == Crew::Stage::joining &&
         region.crew->joined.complete() && region.crew->model;
}

}  // namespace farsync::coordinator
