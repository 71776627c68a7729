// How large a round's messages are, and how long its work takes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/run_file.h"

namespace farsync::sims {

// What a recorded run knows better than the defaults, beyond what a run file can say.
struct Measured {
  struct Bits {
    double up = 0, down = 0;  // For each value, once packed. Zero if it was not seen.
  };
  struct Region {
    double bytes_up = 0, bytes_down = 0;  // To join.
    std::optional<Seconds> offer, adopt;  // The trainer's passes, for each value.
  };

  std::map<std::string, Bits> bits;  // By the codec's `label_of`.
  std::map<std::string, Region> regions;
  std::optional<Seconds> disk_sync;
};

// One thread's speeds in GB of fp32 values a second, and the packed size of Gaussian deltas, as
// `farsync bench codec` measured them (docs/performance.md).
struct CodecFigures {
  double offer, pack, unpack, merge_of_two, adopt;
  double bits;
};
CodecFigures figures_of(Codec codec, const Rate& rate = {});

// Of an offer's value and an update's together. Among settings, the more, the less harm to the
// loss.
double precision_of(const SyncSettings& sync);

// Every fragment is taken to be of the mean size.
struct Costs {
  struct Region {
    Seconds offer, adopt;           // The trainer's passes over a fragment.
    double anchor_up, anchor_down;  // Bytes for each fragment, on joining.
    double codec_threads;
  };
  struct Packing {
    Seconds pack{}, unpack{};  // A fragment on one thread.
  };

  double values = 0, chunks = 1;             // In a fragment.
  double offer_bytes = 0, update_bytes = 0;  // Without frames.
  Packing offer_packing, update_packing;
  Seconds merge{};  // Of all the offers.
  Seconds disk_sync{};
  std::vector<Region> regions;
};

// Whether a region is on GPUs. One that leaves `device` at its default is taken to be, if CPUs
// could not make the two passes over the model in a step's time: its optimizer alone moves more
// bytes.
bool seems_to_have_gpus(const RunFile& run, const RegionSettings& region);

Costs costs_of(const RunFile& run, const Measured& measured);

// As the papers count: each value has the codec's bits, and nothing but the links takes time.
Costs raw_costs_of(const RunFile& run);

// The most that the coordinator holds at once.
double coordinator_memory_bytes(const RunFile& run);

}  // namespace farsync::sims
