// The files that go with a job. Ray keeps them in its cluster's control store, and unpacks them on
// each node that runs a part of the job. Unlike a job's variables, no listing of jobs shows them.
#pragma once

#include <span>
#include <string>

namespace farsync::ray {

struct PackedFile {
  std::string path, content;
};

// A zip archive with no compression and no times, of files that only their owner may read.
std::string zip(std::span<const PackedFile> files);

}  // namespace farsync::ray
