// Unlikely bytes have vanishing probabilities, and idle units have decaying moments. Many x86
// processors take a hundred times longer over such values, so the demo treats them as zero.
#pragma once

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace farsync::demo {

// Holds for this thread, while it lives.
class [[maybe_unused]] FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace farsync::demo
