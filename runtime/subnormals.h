// The momentum of a weight that gets no gradient decays into a subnormal number, and rounding then
// keeps it there. Many processors take a hundred times as long over those, so a program that
// updates variables takes them for zero, as TensorFlow and JAX do.
#pragma once

#include <xmmintrin.h>

#include <cstdint>

namespace kerf::runtime {

// Sets how this thread treats them, for as long as it lives. A new thread inherits the setting.
class Subnormals {
 public:
  enum Mode : uint16_t { kKept = 0, kFlushed = 0x8040 };  // MXCSR's bits for results and operands.

  explicit Subnormals(Mode mode) : before_(_mm_getcsr()) {
    _mm_setcsr((before_ & ~unsigned{kFlushed}) | mode);
  }
  ~Subnormals() { _mm_setcsr(before_); }

  Subnormals(const Subnormals&) = delete;
  Subnormals& operator=(const Subnormals&) = delete;

 private:
  unsigned before_;
};

}  // namespace kerf::runtime
