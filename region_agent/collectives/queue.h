// Runs a mesh's operations in order: on a thread of its own, or on that of a caller who would only
// wait for it. The first failure closes the mesh, and only then do the waits throw.
#pragma once

#include <memory>
#include <string>

#include "region_agent/collectives/mesh.h"

namespace farsync::collectives {

class Queue {
 public:
  explicit Queue(const Collectives::Options& options);

  // In a forked child it leaves everything alone: the thread and the connections are the parent's.
  ~Queue();

  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  Completion submit(const Signature& signature, Timing timing, Mesh::Algorithm algorithm);
  void abort(const std::string& reason);

 private:
  class State;
  class Ticket;

  std::shared_ptr<State> state_;  // Completions share it, and may outlive the queue.
};

}  // namespace farsync::collectives
