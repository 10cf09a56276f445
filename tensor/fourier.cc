#include "kerf/tensor/fourier.h"

#include "ir/builder.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf {

using tensor::ValueOf;
using tensor::Wrap;

std::pair<Tensor, Tensor> Rfft(const Tensor& signal) {
  const Tensors parts = tensor::InTrace([&] {
    const auto [real, imaginary] = ir::Rfft(ValueOf(signal, tensor::FloatResultType({signal})));
    return Tensors{Wrap(real), Wrap(imaginary)};
  });
  return {parts[0], parts[1]};
}

Tensor Irfft(const Tensor& real, const Tensor& imaginary, int64_t length) {
  const auto formula = [&] {
    const DType dtype = tensor::FloatResultType({real, imaginary});
    return Wrap(ir::Irfft({ValueOf(real, dtype), ValueOf(imaginary, dtype)}, length));
  };
  return tensor::InTrace(formula).leaf();
}

}  // namespace kerf
