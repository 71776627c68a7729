// Runs a mesh's operations in order: on a thread of its own, or on that of a caller who would only
// wait for it. The first failure closes the mesh, and only then do the waits throw.
#pragma once

#include <memory>
#include <optional>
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

  // How far it has got, counting the greeting. Any thread may ask.
  struct Standing {
    std::int64_t submitted = 0, completed = 0;
    std::optional<Error> error;  // Once no more will complete.
    std::string loss;            // The mesh's first.
  };
  Standing standing() const;

 private:
  class State;
  class Ticket;

  std::shared_ptr<State> state_;  // Completions share it, and may outlive the queue.
};

}  // namespace farsync::collectives
