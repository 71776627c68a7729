#include "cli/demo/corpus.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace farsync::demo {
namespace {

// A tenth of the text is held out, but no more than takes half a second to evaluate.
constexpr std::size_t kPiecesPerStripe = 10;
constexpr std::size_t kMaxStripes = 256;

}  // namespace

Corpus::Corpus(std::string_view text, int sequences, int context)
    : sequences_(sequences),
      context_(context),
      piece_size_(sequences_ * context_ + 1),
      stripes_(std::clamp(text.size() / (kPiecesPerStripe * piece_size_), {1}, kMaxStripes)),
      tokens_(text.begin(), text.end()) {
  if (const std::size_t least = piece_size_ + context_ + 1; text.size() < least) {
    refuse("the text has {} bytes, and batches of {} x {} need at least {}", text.size(), sequences,
           context, least);
  }
  std::array<bool, 256> occurs{};
  for (const Token byte : tokens_) occurs[byte] = true;
  std::array<Token, 256> token_of{};
  for (std::size_t byte = 0; byte < occurs.size(); ++byte) {
    token_of[byte] = static_cast<Token>(alphabet_.size());
    if (occurs[byte]) alphabet_ += static_cast<char>(byte);
  }
  for (Token& token : tokens_) token = token_of[token];
}

void Corpus::draw(Random random, Batch& batch) const {
  for (std::size_t sequence = 0; sequence < sequences_; ++sequence) {
    const std::size_t stripe = random.below(stripes_);
    const std::size_t begin = stripe_start(stripe) + piece_size_, end = stripe_start(stripe + 1);
    copy_window(begin + random.below(end - begin - context_), sequence, batch);
  }
}

void Corpus::held_out(std::size_t piece, Batch& batch) const {
  for (std::size_t sequence = 0; sequence < sequences_; ++sequence) {
    copy_window(stripe_start(piece) + sequence * context_, sequence, batch);
  }
}

void Corpus::copy_window(std::size_t start, std::size_t sequence, Batch& batch) const {
  std::copy_n(&tokens_[start], context_, &batch.inputs[sequence * context_]);
  std::copy_n(&tokens_[start + 1], context_, &batch.targets[sequence * context_]);
}

}  // namespace farsync::demo
