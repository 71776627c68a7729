#include "cli/bench/gpu.h"

#include <algorithm>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/random.h"
#include "device/workspace.h"

namespace farsync::bench {
namespace {

constexpr Codec kCodec = Codec::int4;
constexpr float kMix = 0.5;
constexpr std::int64_t kChunkValues = kMaxChunkBlocks * kBlockValues;

// One chunk's values on the host. Every chunk on the GPU starts as a copy of it.
struct Sample {
  Sample(std::int64_t values, DType type) : anchor(values), weights(values * size_of(type)) {
    Random random(1);
    std::vector<float> trained(values);
    for (std::int64_t i = 0; i < values; ++i) {
      anchor[i] = static_cast<float>(0.1 * (random.uniform() - 0.5));
      trained[i] = static_cast<float>(anchor[i] + 1e-3 * random.gaussian());
    }
    const MixTask convert{{weights.data(), values, type}, trained.data()};
    reference_kernels().mix({&convert, 1}, 0).wait();
  }

  std::vector<float> anchor;
  std::vector<std::byte> weights;
};

class Bench {
 public:
  Bench(std::int64_t values, int repetitions) : values_(values), repetitions_(repetitions) {}

  std::string model() const { return backend_.model(stream_); }

  double copy() const {
    const std::size_t bytes = values_ * sizeof(float);
    const Seconds time =
        median([&] { backend_.copy(stream_, weights_.get(), anchor_.get(), bytes); });
    return 2e-9 * bytes / time.count();
  }

  std::vector<GpuResults::Row> passes(DType type) {
    Sample sample(std::min(values_, kChunkValues), type);
    fill(sample, type);
    check(sample, type);

    const auto row = [&](const char* pass, int trips, Seconds time) {
      const double bytes = 1.0 * trips * values_ * (sizeof(float) + size_of(type)) +
                           codes_size(kCodec, blocks_for(values_));
      return GpuResults::Row{pass, type, time, 1e-9 * bytes / time.count()};
    };
    fill(sample, type);
    return {row("offer", 1, median([&] { kernels_->offer(offers_, 0).wait(); })),
            row("adopt", 2, median([&] { kernels_->adopt(adoptions_, kMix).wait(); }))};
  }

 private:
  void fill(const Sample& sample, DType type) {
    offers_.clear();
    adoptions_.clear();
    for (std::int64_t at = 0; at < values_; at += kChunkValues) {
      const std::int64_t count = std::min(kChunkValues, values_ - at), chunk = at / kChunkValues;
      const Buffer weights = Buffer{weights_.get(), values_, type}.slice(at, count);
      const std::span anchor(reinterpret_cast<float*>(anchor_.get()) + at, count);
      const std::span codes(codes_.get() + chunk * chunk_codes_,
                            codes_size(kCodec, blocks_for(count)));
      backend_.copy(stream_, weights.data, sample.weights.data(), weights.bytes());
      backend_.copy(stream_, anchor.data(), sample.anchor.data(), anchor.size_bytes());
      offers_.push_back({.codec = kCodec, .weights = {weights}, .anchor = anchor, .codes = codes});
      adoptions_.push_back({kCodec,
                            codes,
                            anchor,
                            at / kBlockValues,
                            {weights},
                            reinterpret_cast<Digest*>(digests_.get()) + chunk});
    }
    workspace_.wait();
  }

  void check(Sample sample, DType type) const {
    backend_.zero(stream_, codes_.get(), chunks_ * chunk_codes_);
    kernels_->offer(offers_, 0).wait();
    kernels_->adopt(adoptions_, kMix).wait();
    const AdoptTask& last = adoptions_.back();
    std::vector<std::byte> codes(last.codes.size()), right_codes = codes;
    Digest digest = 0, right_digest = 0;
    workspace_.copy_now(codes.data(), last.codes.data(), codes.size());
    workspace_.copy_now(&digest, last.digest, sizeof digest);

    const std::span anchor = std::span(sample.anchor).first(last.anchor.size());
    const ChunkWeights weights = {{sample.weights.data(), std::ssize(anchor), type}};
    const OfferTask offer{
        .codec = kCodec, .weights = weights, .anchor = anchor, .codes = right_codes};
    const AdoptTask adopt{kCodec, right_codes, anchor, last.first_block, weights, &right_digest};
    reference_kernels().offer({&offer, 1}, 0).wait();
    reference_kernels().adopt({&adopt, 1}, kMix).wait();
    if (codes != right_codes || digest != right_digest) {
      fail("with {} weights, the GPU's {} from the scalar reference's", name_of(type),
           codes != right_codes ? "codes differ" : "digest differs");
    }
  }

  // An untimed turn before each keeps the GPU busy while the host prepares the timed one.
  Seconds median(const std::function<void()>& enqueue) const {
    std::vector<Seconds> times(repetitions_);
    for (Seconds& time : times) {
      enqueue();
      time = backend_.time(stream_, enqueue);
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  const std::int64_t values_;
  const int repetitions_;
  const std::int64_t chunks_ = (values_ + kChunkValues - 1) / kChunkValues;
  const std::size_t chunk_codes_ = aligned_size(codes_size(kCodec, kMaxChunkBlocks));
  Workspace workspace_{{Device::cuda}};
  const Backend& backend_ = workspace_.backend();
  const Stream& stream_ = workspace_.stream();
  const std::shared_ptr<const RankKernels> kernels_ = make_cuda_kernels(workspace_);
  const Memory weights_ = backend_.allocate(stream_, values_ * sizeof(float));
  const Memory anchor_ = backend_.allocate(stream_, values_ * sizeof(float));
  const Memory codes_ = backend_.allocate(stream_, chunks_* chunk_codes_);
  const Memory digests_ = backend_.allocate(stream_, chunks_ * sizeof(Digest));
  std::vector<OfferTask> offers_;
  std::vector<AdoptTask> adoptions_;
};

}  // namespace

GpuResults measure_gpu(std::int64_t values, int repetitions) {
  if (values < 1 || values > kMaxGpuValues) {
    refuse("the benchmark takes from 1 to {} values, not {}", kMaxGpuValues, values);
  }
  GpuResults results{.values = blocks_for(values) * kBlockValues};
  Bench bench(results.values, repetitions);
  results.model = bench.model();
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const GpuResults::Row& row : bench.passes(type)) results.passes.push_back(row);
  }
  results.copy = bench.copy();
  return results;
}

}  // namespace farsync::bench
