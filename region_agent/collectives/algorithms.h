// The collectives as sequences of exchanges. Their arguments have been checked.
//
// A ring would add each part of a buffer in a different order. Here every value has one owner,
// which collects all the ranks' terms and adds them in rank order. That moves as few bytes as a
// ring does, in two hops rather than 2(R − 1).
#pragma once

#include <span>

#include "region_agent/collectives/mesh.h"

namespace farsync::collectives {

// Sets up the endpoints between neighbours. Until both ends have done so, a farewell cannot pass,
// and nothing else would tell a rank that a living neighbour has closed.
void greet(Mesh& mesh);

void all_reduce(Mesh& mesh, const Buffer& values, Reduction reduction);
void reduce_scatter(Mesh& mesh, const Buffer& values, const Buffer& share, Reduction reduction);
void all_gather(Mesh& mesh, const Buffer& share, const Buffer& values);
void all_to_all(Mesh& mesh, std::span<const Parcel> sends, std::span<const Parcel> receives);
void broadcast(Mesh& mesh, const Buffer& values, int root);

// For an operation whose values go another way. These find out that the ranks are there, and agree.
void barrier(Mesh& mesh);
void announce_parcels(Mesh& mesh, std::span<const Parcel> sends, std::span<const Parcel> receives);

}  // namespace farsync::collectives
