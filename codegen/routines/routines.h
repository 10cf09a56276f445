// Kernels that are no affine loop nests, written in C++. They are built as LLVM bitcode, and joined
// to the generated code that calls them, so the JIT and exported libraries run the same.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): there is no C++ library here.

namespace kerf::routines {

// A routine is named kerf_OP_TYPE, as in kerf_argsort_f32, and works on one slice of `length`
// places along the op's axis. `reversed` is an argsort's `descending`, and a cumsum's `backwards`.
// `count` is how many positions an argsort gives, and how many elements a cumsum has at each place.
using Routine = void(const void* operand, void* result, void* scratch, int64_t length,
                     int64_t count, int64_t reversed);

// How many candidates an argsort keeps. It has two lists of them, of at most 16 bytes each.
inline constexpr int64_t SortCapacity(int64_t length, int64_t count) {
  return 2 * count + 32 < length ? 2 * count + 32 : length;
}
inline constexpr int64_t SortScratchBytes(int64_t length, int64_t count) {
  return SortCapacity(length, count) * 2 * 16;
}

inline constexpr int64_t CumulativeScratchBytes(int64_t count) { return count * 8; }

}  // namespace kerf::routines
