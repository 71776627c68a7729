#include "cli/bench/codec.h"

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <span>

#include "cli/bench/read_only.h"
#include "compression/codec.h"
#include "compression/codes.h"
#include "compression/kernels.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/random.h"
#include "core/time.h"
#include "core/words.h"

namespace farsync::bench {
namespace {

// An offer runs at about the speed of memory, which other work on the machine disturbs the most. So
// offers and the read-only loop take several turns in each repetition.
constexpr int kRepetitions = 3;
constexpr int kOfferTurns = 8;

constexpr double kOtherBudgets[] = {kMinBits, 0.5, 2, kMaxBits};
constexpr Rate kMainRate{.density = 1.0 / 32};  // SparseLoCo's, which `topk` is compared at.

// Unlike the wall clock, this stands still while another process has the core.
Seconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

Seconds time_of(const auto& action) {
  const Seconds start = thread_time();
  action();
  return thread_time() - start;
}

// What symbols that occur so often would take at the least, each coded by itself.
double entropy_bits(std::span<const double> counts) {
  const double total = std::reduce(counts.begin(), counts.end());
  double bits = 0;
  for (const double count : counts) bits += count > 0 ? count * std::log2(total / count) : 0;
  return bits;
}

// Aligned as a framework's tensors are, and touched, so that no pass pays for page faults.
template <class T>
class Array {
 public:
  explicit Array(std::size_t size) : data_(hwy::AllocateAligned<T>(size)), size_(size) {
    if (!data_) fail("there is no memory for {} more bytes: try fewer values", size * sizeof(T));
    std::ranges::fill(all(), T{});
  }

  std::span<T> all() const { return {data_.get(), size_}; }

 private:
  hwy::AlignedFreeUniquePtr<T[]> data_;
  std::size_t size_;
};

// A model in chunks of the largest size. Merging and adopting work on copies of their own, so that
// every offer sees the same deltas.
class Model {
 public:
  explicit Model(std::int64_t blocks) : values_(blocks * kBlockValues) {
    for (std::int64_t first = 0; first < blocks; first += kMaxChunkBlocks) {
      chunks_.push_back({first, std::min(kMaxChunkBlocks, blocks - first)});
    }
    Random random(1);
    for (std::size_t i = 0; i < values_; ++i) {
      const double g = 0.1 * (random.uniform() - 0.5);
      anchor_.all()[i] = moving_anchor_.all()[i] = static_cast<float>(g);
      weights_.all()[i] = moving_weights_.all()[i] =
          static_cast<float>(g + 1e-3 * random.gaussian());
    }
  }

  Seconds read(int prefetch_distance) const {
    return time_of([&] { read_only(weights_.all(), anchor_.all(), prefetch_distance); });
  }

  Seconds offer(Codec codec, const Rate& rate) const {
    const auto feedback = static_cast<float>(default_feedback(codec));
    const std::span<float> none;
    std::vector<OfferTask> tasks;
    tasks.reserve(chunks_.size());
    for (const Extent& chunk : chunks_) {
      tasks.push_back({.codec = codec,
                       .weights = chunk.weights(weights_),
                       .anchor = chunk.values(anchor_),
                       .residual = feedback > 0 ? chunk.values(residual_) : none,
                       .next_residual = feedback > 0 ? chunk.values(next_residual_) : none,
                       .codes = chunk.codes(codec, offers_),
                       .rate = rate});
    }
    return time_of([&] { kernels_.offer(tasks, feedback).wait(); });
  }

  struct Packing {
    Seconds pack{}, unpack{};
    std::size_t bytes = 0;
  };

  Packing pack_and_unpack(Codec codec) const {
    Packing total;
    for (const Extent& chunk : chunks_) {
      Payload packed;
      total.pack += time_of([&] { packed = pack(codec, chunk.codes(codec, offers_)); });
      total.unpack += time_of([&] { unpack(codec, chunk.blocks, packed); });
      total.bytes += packed.size();
    }
    return total;
  }

  double entropy_of_offers(Codec codec) const {
    double bits = 0;
    for (const Extent& chunk : chunks_) {
      const Codes codes(codec, chunk.codes(codec, offers_));
      std::vector<double> levels(1 << 8), scales(1 << 16);
      for (std::int64_t block = 0; block < chunk.blocks; ++block) {
        ++scales[codes.scale(block)];
        for (int i = 0; i < kBlockValues; ++i)
          ++levels[load_at<std::uint8_t>(codes.values(block), i)];
      }
      bits += entropy_bits(levels) + entropy_bits(scales);
    }
    return bits;
  }

  Seconds merge(Codec codec, const Rate& rate) const {
    const OuterSettings outer;
    return time_of([&] {
      for (std::size_t i = 0; i < chunks_.size(); ++i) {
        // A distant chunk's codes stand in for a second region's, so that they are not in cache.
        const Extent& chunk = chunks_[i];
        const Extent& distant = chunks_[(i + chunks_.size() / 2) % chunks_.size()];
        const Extent& other = distant.blocks == chunk.blocks ? distant : chunk;
        const MergeTask::Offer offers[] = {{chunk.codes(codec, offers_), 0.5F},
                                           {other.codes(codec, offers_), 0.5F}};
        kernels_.merge({.codec = codec,
                        .offers = offers,
                        .lr = static_cast<float>(outer.lr),
                        .momentum_decay = static_cast<float>(outer.momentum),
                        .momentum = chunk.values(momentum_),
                        .anchor = chunk.values(moving_anchor_),
                        .first_block = chunk.first,
                        .update = chunk.codes(codec, updates_),
                        .rate = rate});
      }
    });
  }

  Seconds adopt(Codec codec) const {
    std::vector<Digest> digests(chunks_.size());
    std::vector<AdoptTask> tasks;
    tasks.reserve(chunks_.size());
    for (const Extent& chunk : chunks_) {
      tasks.push_back({.codec = codec,
                       .codes = chunk.codes(codec, updates_),
                       .anchor = chunk.values(moving_anchor_),
                       .first_block = chunk.first,
                       .weights = chunk.weights(moving_weights_),
                       .digest = &digests[tasks.size()]});
    }
    return time_of([&] { kernels_.adopt(tasks, static_cast<float>(SyncSettings().mix)).wait(); });
  }

 private:
  // One chunk's part of each array.
  struct Extent {
    std::int64_t first, blocks;

    std::span<float> values(const Array<float>& array) const {
      return array.all().subspan(first * kBlockValues, blocks * kBlockValues);
    }
    ChunkWeights weights(const Array<float>& array) const {
      return {{values(array).data(), blocks * kBlockValues}};
    }
    std::span<std::byte> codes(Codec codec, const Array<std::byte>& array) const {
      return array.all().subspan(codes_size(codec, first), codes_size(codec, blocks));
    }
  };

  const Kernels& kernels_ = simd_kernels();
  std::size_t values_;
  std::vector<Extent> chunks_;
  Array<float> weights_{values_}, anchor_{values_};
  Array<float> moving_weights_{values_}, moving_anchor_{values_}, momentum_{values_};
  Array<float> residual_{values_}, next_residual_{values_};
  Array<std::byte> offers_{values_ * sizeof(float)}, updates_{values_ * sizeof(float)};
};

}  // namespace

void use_instruction_set(std::string_view name) {
  std::vector<std::string_view> names;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
    // The better an instruction set is, the lower its bit.
    if (lowercase(names.back()) == lowercase(name)) return hwy::DisableTargets(target - 1);
  }
  refuse("this processor has no instruction set {}: it has {}", in_quotes(name), listed(names));
}

CodecResults measure_codecs(std::int64_t values) {
  if (values < 1 || values > kMaxCodecValues) {
    refuse("the codec benchmark takes from 1 to {} values, not {}", kMaxCodecValues, values);
  }
  const Model model(blocks_for(values));
  CodecResults results{.values = blocks_for(values) * kBlockValues,
                       .instruction_set = std::string(instruction_set())};
  for (const Codec codec : kCodecs) results.codecs.push_back({codec, kMainRate});
  for (const double bits : kOtherBudgets) results.budgets.push_back({Codec::entropy, {bits}});
  std::vector<CodecResults::Row*> rows;
  rows.reserve(results.codecs.size());
  for (CodecResults::Row& row : results.codecs) rows.push_back(&row);
  for (CodecResults::Row& row : results.budgets) rows.push_back(&row);

  const auto count = static_cast<double>(results.values);
  const auto keep_best = [count](double& speed, Seconds time) {
    speed = std::max(speed, count * sizeof(float) / 1e9 / time.count());
  };
  for (int repetition = 0; repetition < kRepetitions; ++repetition) {
    for (int turn = 0; turn < kOfferTurns; ++turn) {
      for (const int distance : kPrefetchDistances) {
        keep_best(results.read_only, model.read(distance));
      }
      for (CodecResults::Row& row : results.codecs)
        keep_best(row.offer, model.offer(row.codec, row.rate));
    }
    for (CodecResults::Row* const each : rows) {
      CodecResults::Row& row = *each;
      keep_best(row.offer,
                model.offer(row.codec, row.rate));  // Leaves the codes for the passes below.
      const Model::Packing packing = model.pack_and_unpack(row.codec);
      keep_best(row.pack, packing.pack);
      keep_best(row.unpack, packing.unpack);
      row.bits_per_value = 8 * static_cast<double>(packing.bytes) / count;
      if (repetition == 0 && format_of(row.codec).value_bits == 8)
        row.entropy = model.entropy_of_offers(row.codec) / count;
      keep_best(row.merge, model.merge(row.codec, row.rate));
      keep_best(row.adopt, model.adopt(row.codec));
    }
  }
  return results;
}

}  // namespace farsync::bench
