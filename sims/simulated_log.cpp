#include "sims/simulated_log.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/layout.h"

namespace farsync::sims {
namespace {

void make_room(const std::filesystem::path& directory) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) refuse("cannot make the directory {}: {}", directory.string(), error.message());
  if (!exists(directory / events::kFileName)) return;

  const std::vector<events::Entry> entries = events::read(directory).entries;
  const auto* started = entries.empty() ? nullptr : std::get_if<events::Started>(&entries[0].what);
  if (started == nullptr || !started->simulated) {
    refuse("{} holds the event log of a real run: choose another --dir", directory.string());
  }
  std::filesystem::remove(directory / events::kFileName);
}

void scale_up(events::Entry::What& what, const World& world, const Route& route) {
  if (auto* model = std::get_if<events::Model>(&what)) {
    model->parameters = *world.run.model.parameters;
  } else if (auto* exchange = std::get_if<events::Exchange>(&what)) {
    exchange->values = std::llround(world.costs.values);
    if (exchange->bytes > 0) exchange->sending = route.first_merged().time_since_epoch();
  } else if (auto* progress = std::get_if<events::Progress>(&what)) {
    const auto& regions = world.run.regions;
    const auto region = std::ranges::find(regions, progress->region, &RegionSettings::name);
    const double download = world.costs.regions[region - regions.begin()].anchor_down;
    if (download == 0) return;
    progress->bytes_down += std::llround((download - 4 * kBlockValues) * world.run.sync.fragments);
  }
}

}  // namespace

std::function<void(const events::Entry&)> simulated_log(const std::filesystem::path& directory,
                                                        const World& world, const Route& route) {
  make_room(directory);
  return
      [writer = std::make_shared<events::Writer>(directory), world, &route](events::Entry entry) {
        scale_up(entry.what, world, route);
        writer->append(events::to_line(entry));
      };
}

}  // namespace farsync::sims
