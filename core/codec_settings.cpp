#include "core/codec_settings.h"

#include <fmt/format.h>

namespace farsync {
namespace {

constexpr double kLeastSafeBits = 0.8;
constexpr double kLeastSafeDensity = 0.25;

// With fewer bits, a residual can be larger than the delta that left it, and then grows.
constexpr double kLeastBitsForFullFeedback = 2;
constexpr double kMostFeedbackAtFewBits = 0.5;

}  // namespace

std::string label_of(Codec codec, const Rate& rate) {
  if (codec == Codec::entropy) {
    return fmt::format("entropy at {:g} bit{}", rate.bits, rate.bits == 1 ? "" : "s");
  }
  if (codec == Codec::topk) return fmt::format("topk at {:g}%", 100 * rate.density);
  return std::string(name_of(codec));
}

std::vector<std::string> warnings_about(const SyncSettings& sync) {
  const auto [bits, density] = sync.rate;
  std::vector<std::string> warnings;
  if (sync.uses(Codec::entropy)) {
    if (bits < kLeastSafeBits) {
      warnings.push_back(fmt::format(
          "sync.bits is {}, and nothing below {} was shown to be safe: compare the loss with "
          "int4's first",
          bits, kLeastSafeBits));
    }
    if (bits < kLeastBitsForFullFeedback && sync.feedback > kMostFeedbackAtFewBits) {
      warnings.push_back(fmt::format(
          "sync.feedback is {}, and above {} it can make entropy diverge at under {} bits: leave "
          "it unset, and each direction has its codec's default",
          *sync.feedback, kMostFeedbackAtFewBits, kLeastBitsForFullFeedback));
    }
  } else if (bits != Rate{}.bits) {
    warnings.emplace_back("sync.bits has no effect unless the codec is entropy");
  }
  if (sync.uses(Codec::topk)) {
    if (density < kLeastSafeDensity) {
      warnings.push_back(fmt::format(
          "sync.density is {}, and nothing below {} was shown to be safe: compare the loss with "
          "int4's first",
          density, kLeastSafeDensity));
    }
    if (sync.feedback == 0) {
      warnings.emplace_back("with sync.feedback = 0, what topk leaves out of a round is lost");
    }
  } else if (density != Rate{}.density) {
    warnings.emplace_back("sync.density has no effect unless the codec is topk");
  }
  return warnings;
}

}  // namespace farsync
