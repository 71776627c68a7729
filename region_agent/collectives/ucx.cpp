#include "region_agent/collectives/ucx.h"

#include <utility>

#include "region_agent/collectives/algorithms.h"
#include "region_agent/collectives/arguments.h"
#include "region_agent/collectives/queue.h"

namespace farsync {
namespace collectives {
namespace {

class UcxCollectives final : public Collectives {
 public:
  explicit UcxCollectives(const Options& options)
      : rank_(options.rank), ranks_(options.ranks), queue_(options) {
    queue_.submit({Collective::greeting}, Timing::blocking, greet).wait();
  }

  Completion all_reduce(Buffer values, Reduction reduction, Timing timing) override {
    check_buffer(values);
    check_reduction(values.type, reduction);
    return queue_.submit({Collective::all_reduce, values.type, reduction, 0, values.count}, timing,
                         [=](Mesh& mesh) { collectives::all_reduce(mesh, values, reduction); });
  }

  Completion reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                            Timing timing) override {
    check_share(values, share, rank_, ranks_);
    check_reduction(values.type, reduction);
    return queue_.submit(
        {Collective::reduce_scatter, values.type, reduction, 0, values.count}, timing,
        [=](Mesh& mesh) { collectives::reduce_scatter(mesh, values, share, reduction); });
  }

  Completion all_gather(Buffer share, Buffer values, Timing timing) override {
    check_share(values, share, rank_, ranks_);
    return queue_.submit({Collective::all_gather, values.type, {}, 0, values.count}, timing,
                         [=](Mesh& mesh) { collectives::all_gather(mesh, share, values); });
  }

  Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                        Timing timing) override {
    check_parcels(sends, receives, rank_, ranks_);
    return queue_.submit({Collective::all_to_all}, timing,
                         [sends = std::move(sends), receives = std::move(receives)](Mesh& mesh) {
                           collectives::all_to_all(mesh, sends, receives);
                         });
  }

  Completion broadcast(Buffer values, int root, Timing timing) override {
    check_buffer(values);
    check_rank(root, ranks_);
    return queue_.submit({Collective::broadcast, values.type, {}, root, values.count}, timing,
                         [=](Mesh& mesh) { collectives::broadcast(mesh, values, root); });
  }

  void abort(const std::string& reason) override { queue_.abort(reason); }

 private:
  int rank_;
  int ranks_;
  Queue queue_;
};

}  // namespace
}  // namespace collectives

// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::unique_ptr<Collectives> make_ucx_collectives(Collectives::Options options) {
  collectives::check_options(options);
  return std::make_unique<collectives::UcxCollectives>(options);
}

}  // namespace farsync
