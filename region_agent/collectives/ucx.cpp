#include "region_agent/collectives/ucx.h"

#include <utility>

#include "region_agent/collectives/algorithms.h"
#include "region_agent/collectives/arguments.h"
#include "region_agent/collectives/ucx_collectives.h"

namespace farsync {
namespace collectives {

UcxCollectives::UcxCollectives(const Options& options)
    : rank_(options.rank), ranks_(options.ranks), queue_(options) {
  queue_.submit({Collective::greeting}, Timing::blocking, greet).wait();
}

Completion UcxCollectives::all_reduce(Buffer values, Reduction reduction, Timing timing) {
  check_buffer(values);
  check_reduction(values.type, reduction);
  return queue_.submit({Collective::all_reduce, values.type, reduction, 0, values.count}, timing,
                       [=](Mesh& mesh) { collectives::all_reduce(mesh, values, reduction); });
}

Completion UcxCollectives::reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                                          Timing timing) {
  check_share(values, share, rank_, ranks_);
  check_reduction(values.type, reduction);
  return queue_.submit(
      {Collective::reduce_scatter, values.type, reduction, 0, values.count}, timing,
      [=](Mesh& mesh) { collectives::reduce_scatter(mesh, values, share, reduction); });
}

Completion UcxCollectives::all_gather(Buffer share, Buffer values, Timing timing) {
  check_share(values, share, rank_, ranks_);
  return queue_.submit({Collective::all_gather, values.type, {}, 0, values.count}, timing,
                       [=](Mesh& mesh) { collectives::all_gather(mesh, share, values); });
}

Completion UcxCollectives::all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                                      Timing timing) {
  check_parcels(sends, receives, rank_, ranks_);
  return queue_.submit({Collective::all_to_all}, timing,
                       [sends = std::move(sends), receives = std::move(receives)](Mesh& mesh) {
                         collectives::all_to_all(mesh, sends, receives);
                       });
}

Completion UcxCollectives::broadcast(Buffer values, int root, Timing timing) {
  check_buffer(values);
  check_rank(root, ranks_);
  return queue_.submit({Collective::broadcast, values.type, {}, root, values.count}, timing,
                       [=](Mesh& mesh) { collectives::broadcast(mesh, values, root); });
}

}  // namespace collectives

// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::unique_ptr<Collectives> make_ucx_collectives(Collectives::Options options) {
  collectives::check_options(options);
  return std::make_unique<collectives::UcxCollectives>(options);
}

}  // namespace farsync
