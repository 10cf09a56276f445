// The Fourier transform of real signals, along the last axis. These take no symbolic tensors.
#pragma once

#include <cstdint>
#include <utility>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// The real and the imaginary part, with length / 2 + 1 bins.
KERF_API std::pair<Tensor, Tensor> Rfft(const Tensor& signal);
// The signal of that length which has these bins.
KERF_API Tensor Irfft(const Tensor& real, const Tensor& imaginary, std::int64_t length);

}  // namespace kerf
