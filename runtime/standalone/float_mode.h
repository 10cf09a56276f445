// The floating-point mode that generated code needs, whatever its host has set.
#pragma once

#include <stdint.h>

namespace kerf::standalone {

// For as long as it lives, this thread rounds to nearest and traps no exception: lanes whose
// results are never used may divide by zero. With `flushes`, subnormal numbers are zero too.
class FloatMode {
 public:
  explicit FloatMode(bool flushes)
      : before_(Read()), wanted_((before_ & ~kCleared) | kSet | (flushes ? kFlushed : 0)) {
    if (wanted_ != before_) Write(wanted_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (wanted_ != before_) Write(before_);
  }

 private:
#ifdef __x86_64__
  // MXCSR's rounding, its exception masks, and its bits for subnormal results and operands.
  using Register = uint32_t;
  static constexpr Register kCleared = 0x6000, kSet = 0x1f80, kFlushed = 0x8040;
  static Register Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Register mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  // FPCR's rounding and trap enables, and its bit for subnormals.
  using Register = uint64_t;
  static constexpr Register kCleared = 0xc09f00, kSet = 0, kFlushed = 1 << 24;
  static Register Read() { return __builtin_arm_rsr64("fpcr"); }
  static void Write(Register mode) { __builtin_arm_wsr64("fpcr", mode); }
#elif defined(__arm__)
  // FPSCR's, which has no traps on a Cortex-M. Helium's vectors flush whatever it says.
  using Register = uint32_t;
  static constexpr Register kCleared = 0xc00000, kSet = 0, kFlushed = 1 << 24;
  static Register Read() { return __builtin_arm_get_fpscr(); }
  static void Write(Register mode) { __builtin_arm_set_fpscr(mode); }
#else
  // WebAssembly has one mode, which keeps subnormal numbers.
  using Register = uint32_t;
  static constexpr Register kCleared = 0, kSet = 0, kFlushed = 0;
  static Register Read() { return 0; }
  static void Write(Register /*mode*/) {}
#endif

  const Register before_, wanted_;
};

}  // namespace kerf::standalone
