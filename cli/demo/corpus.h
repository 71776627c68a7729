// A text as tokens, split into what is trained on and what is held out.
//
// The text is cut into equal stripes, and each begins with a held-out piece that fills one batch.
// So both parts are drawn from all of the text, even if its subject changes on the way.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "cli/demo/batch.h"
#include "core/random.h"

namespace farsync::demo {

class Corpus {
 public:
  // The batches that it fills must have `sequences` sequences of `context` tokens.
  Corpus(std::string_view text, int sequences, int context);

  // The bytes that occur in the text, in ascending order. A token is an index into this.
  const std::string& alphabet() const { return alphabet_; }

  Token first_token() const { return tokens_.front(); }

  // Windows from anywhere outside the held-out pieces.
  void draw(Random random, Batch& batch) const;

  std::size_t held_out_pieces() const { return stripes_; }
  void held_out(std::size_t piece, Batch& batch) const;

 private:
  std::size_t stripe_start(std::size_t stripe) const { return stripe * tokens_.size() / stripes_; }
  void copy_window(std::size_t start, std::size_t sequence, Batch& batch) const;

  std::size_t sequences_, context_, piece_size_, stripes_;
  std::string alphabet_;
  std::vector<Token> tokens_;
};

}  // namespace farsync::demo
