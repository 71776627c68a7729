#include <limits>

#include "core/egress.h"
#include "sims/route.h"

namespace farsync::sims {
namespace {

class Ring : public Route {
 public:
  explicit Ring(const World& world) : world_(world) {}

  void up(int region, const Parcel& parcel, Task arrived) override {
    const Time now = world_.clock.now();
    if (parcel.kind == Parcel::Kind::round) {
      world_.ledger.offered(parcel.round, region);
      world_.ledger.offer_in(parcel.round, region, now, {now, now});
    }
    world_.clock.at(now, std::move(arrived));
  }

  void down(int /*region*/, const Parcel& /*parcel*/, Task arrived) override {
    world_.clock.after(Seconds{}, std::move(arrived));
  }

  void sync(std::optional<Round> /*closed*/, Task done) override {
    world_.clock.after(Seconds{}, std::move(done));
  }

  // An all-reduce has 2(n − 1) steps, and each waits for the slowest hop.
  void merge(Round round, Task done) override {
    const int regions = static_cast<int>(world_.run.regions.size());
    const double bytes = ring_share(world_.run, world_.costs.offer_bytes);
    began_ = world_.clock.now();
    Flow slowest{began_, began_};
    int slowest_link = 0;
    for (int region = 0; region < regions && regions > 1; ++region) {
      Flow flow = world_.network.up(region).carry({began_, began_}, bytes);
      flow.last += (2 * regions - 3) * flow.flight;
      flow.flight *= 2 * (regions - 1);
      if (flow.last <= slowest.last) continue;
      slowest = flow;
      slowest_link = region;
    }
    for (int region = 0; region < regions; ++region) {
      world_.ledger.update_in(round, region, slowest_link, slowest);
    }
    world_.clock.at(slowest.last, std::move(done));
  }

  Time first_merged() const override { return began_; }

 private:
  const World world_;
  Time began_;
};

}  // namespace

std::unique_ptr<Route> make_ring(const World& world) { return std::make_unique<Ring>(world); }

RunFile as_ring(RunFile run) {
  const std::vector<RegionSettings> regions = run.regions;
  const auto from_table = [&](const RegionSettings& region) {
    return region.link.rtt == round_trip_between(region.location, run.coordinator.location);
  };
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const RegionSettings &from = regions[i], &to = regions[(i + 1) % regions.size()];
    Link& hop = run.regions[i].link;
    hop.rtt = from_table(from) && from_table(to) ? round_trip_between(from.location, to.location)
                                                 : std::max(from.link.rtt, to.link.rtt);
    hop.window_bytes = std::numeric_limits<double>::infinity();
    hop.congestion = Congestion::bbr;
    if (!hop.usd_per_gib) {
      hop.usd_per_gib = usd_per_gib_between(from.location, to.location).value_or(kAssumedUsdPerGib);
    }
  }
  return run;
}

double ring_share(const RunFile& run, double bytes) {
  const auto regions = static_cast<double>(run.regions.size());
  return 2 * (regions - 1) / regions * bytes;
}

}  // namespace farsync::sims
