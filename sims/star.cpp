#include <limits>

#include "sims/route.h"

namespace farsync::sims {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

// From thread to thread and through the sockets, each way. On loopback, it measures about this.
constexpr Seconds kHandover{0.001};

Seconds time_for(double bytes, const std::optional<double>& bits_per_second) {
  return Seconds{8 * bytes / bits_per_second.value_or(kNoLimit)};
}

class Star : public Route {
 public:
  explicit Star(const World& world)
      : world_(world),
        host_(world.run.coordinator),
        cores_(Cause::coordinator_cores, host_.cores ? *host_.cores : kNoLimit) {
    for (const Costs::Region& region : world.costs.regions) {
      packers_.emplace_back(Cause::packing, region.codec_threads);
      unpackers_.emplace_back(Cause::packing, region.codec_threads);
    }
  }

  void up(int region, const Parcel& parcel, Task arrived) override {
    Line& line = world_.network.up(region);
    if (parcel.kind == Parcel::Kind::control) {
      return world_.network.send(line, bytes_of(parcel, region), std::move(arrived));
    }
    const Time start = world_.clock.now();
    Flow flow = starting_now();
    if (parcel.kind == Parcel::Kind::round) {
      world_.ledger.offered(parcel.round, region);
      flow = packers_[region].pass(flow, world_.costs.offer_packing.pack);
    }
    flow = line.carry(flow, bytes_of(parcel, region));
    world_.clock.at(flow.first, [=, this, arrived = std::move(arrived)]() mutable {
      take_in(region, parcel, start, flow, std::move(arrived));
    });
  }

  void down(int region, const Parcel& parcel, Task arrived) override {
    Line& line = world_.network.down(region);
    const double bytes = bytes_of(parcel, region);
    if (parcel.kind == Parcel::Kind::control) {
      return world_.network.send(line, bytes, std::move(arrived));
    }
    if (parcel.kind == Parcel::Kind::anchor) return download(line, bytes, arrived);
    // The update has been leaving since its first chunk was merged.
    const Flow flow =
        unpackers_[region].pass(line.carry(update_, bytes), world_.costs.update_packing.unpack);
    world_.ledger.update_in(parcel.round, region, region, flow);
    world_.clock.at(flow.last, std::move(arrived));
  }

  void sync(std::optional<Round> closed, Task done) override {
    if (closed) world_.ledger.stored(*closed, world_.clock.now(), world_.costs.disk_sync);
    world_.clock.after(world_.costs.disk_sync, std::move(done));
  }

  // Each chunk goes to every region in turn, so they all have the last at about the same time.
  void merge(Round /*round*/, Task done) override {
    const Costs& costs = world_.costs;
    const Flow merged = cores_.pass(starting_now(), costs.merge + costs.update_packing.pack);
    const double bytes = costs.update_bytes * static_cast<double>(world_.run.regions.size());
    update_ = link_out_.pass(merged, time_for(bytes, host_.bits_per_second));
    first_merged_ = merged.first;
    world_.clock.at(merged.last, std::move(done));
  }

  Time first_merged() const override { return first_merged_; }

 private:
  Flow starting_now() const {
    const Time start = world_.clock.now() + kHandover;
    return {start, start, world_.costs.chunks};
  }

  // A parcel stands for one frame for each rank, or for each chunk.
  double bytes_of(const Parcel& parcel, int region) const {
    const double frames = parcel.kind == Parcel::Kind::control ? world_.run.regions[region].ranks()
                                                               : world_.costs.chunks;
    return parcel.payload_bytes + frames * parcel.frame_bytes;
  }

  // An anchor leaves no faster than its region's line takes it, so it has the coordinator's link in
  // slices, and updates pass between them.
  void download(Line& line, double bytes, const Task& arrived) {
    constexpr int kSlices = 64;
    const Seconds slice = time_for(bytes / kSlices, host_.bits_per_second);
    const Time start = std::max(world_.clock.now(), line.busy_until());
    const Flow flow = line.carry(starting_now(), bytes);
    const Seconds gap = (flow.last - flow.flight - start) / kSlices;
    for (int i = 0; i < kSlices; ++i) {
      world_.clock.at(start + i * gap, [=, this] {
        const Time left = link_out_.pass(starting_now(), slice).last;
        if (i == kSlices - 1) world_.clock.at(std::max(flow.last, left + flow.flight), arrived);
      });
    }
  }

  void take_in(int region, const Parcel& parcel, Time start, Flow flow, Task arrived) {
    const double bytes = bytes_of(parcel, region);
    const bool offer = parcel.kind == Parcel::Kind::round;
    flow = link_in_.pass(flow, time_for(bytes, host_.bits_per_second));
    if (offer) flow = cores_.pass(flow, world_.costs.offer_packing.unpack);
    flow = disk_.pass(flow, time_for(bytes, host_.disk_bits_per_second));
    if (offer) world_.ledger.offer_in(parcel.round, region, start, flow);
    world_.clock.at(flow.last, std::move(arrived));
  }

  const World world_;
  const CoordinatorSettings& host_;
  std::vector<Stage> packers_, unpackers_;
  Stage link_in_{Cause::coordinator_link, 1}, link_out_{Cause::coordinator_link, 1};
  Stage cores_, disk_{Cause::coordinator_disk, 1};

  Time first_merged_;
  Flow update_;  // As it leaves the coordinator.
};

}  // namespace

std::unique_ptr<Route> make_star(const World& world) { return std::make_unique<Star>(world); }

}  // namespace farsync::sims
