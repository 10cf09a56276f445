// How a program is compiled and run.
#pragma once

#include <cstdint>

namespace kerf {

enum class Backend : std::uint8_t {
  kAuto,       // The fastest kernel for each op.
  kOneDnn,     // oneDNN for convolution, matmul and pooling; generated code for the rest.
  kReference,  // A slow, plain interpreter to check the others against.
};

struct RuntimeOptions {
  Backend backend = Backend::kAuto;
  int threads = 0;  // Zero takes every core that the process may use.

  bool operator==(const RuntimeOptions&) const = default;
};

}  // namespace kerf
