// The collectives on host memory, with the queue that those on a GPU announce themselves in.
#pragma once

#include "region_agent/collectives/queue.h"

namespace farsync::collectives {

class UcxCollectives : public Collectives {
 public:
  explicit UcxCollectives(const Options& options);

  Completion all_reduce(Buffer values, Reduction reduction, Timing timing) override;
  Completion reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                            Timing timing) override;
  Completion all_gather(Buffer share, Buffer values, Timing timing) override;
  Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                        Timing timing) override;
  Completion broadcast(Buffer values, int root, Timing timing) override;
  void abort(const std::string& reason) override { queue_.abort(reason); }

  Queue& queue() { return queue_; }

 private:
  int rank_;
  int ranks_;
  Queue queue_;
};

}  // namespace farsync::collectives
