// The discrete Fourier transform of real signals along the last axis, and its inverse. A signal of
// n samples has n / 2 + 1 bins, whose real and imaginary parts are separate tensors.
#include <complex>
#include <numbers>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

Type SpectrumOf(const Type& signal) {
  RequireFloat(signal);
  Sizes sizes = signal.sizes();
  Require(!sizes.empty() && MayBeAtMost(1, sizes.back()), "needs an axis of one sample or more");
  sizes.back() = FloorDivide(sizes.back(), 2) + 1;
  return Type::Of(signal.dtype, sizes);
}

// Calls visit(sample, bin, weight) for each pair in each row, where the bin is the sum of its
// weighted samples. The first two are row-major positions.
template <typename Visitor>
void ForEachWeight(const Shape& signal, Visitor visit) {
  const int64_t n = signal.back(), bins = n / 2 + 1;
  std::vector<std::complex<double>> roots;
  for (int64_t i = 0; i < n; ++i) {
    roots.push_back(
        std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(n)));
  }
  for (int64_t row = 0; row < ElementCount(signal) / n; ++row) {
    for (int64_t k = 0; k < bins; ++k) {
      for (int64_t t = 0; t < n; ++t) visit(row * n + t, row * bins + k, roots[k * t % n]);
    }
  }
}

Types InferRfft(const Instruction& fft, const Types& /*declared*/) {
  return Types(2, SpectrumOf(fft.operands[0].type()));
}

Arrays EvaluateRfft(const Instruction& fft, const Arrays& operands) {
  const Type& type = fft.result().type();
  const std::vector<double> x = Widened<double>(operands[0]);
  std::vector<double> real(type.size()), imaginary(type.size());
  ForEachWeight(operands[0].shape(), [&](int64_t sample, int64_t bin, std::complex<double> weight) {
    real[bin] += x[sample] * weight.real();
    imaginary[bin] += x[sample] * weight.imag();
  });
  return {Narrowed(real, type), Narrowed(imaginary, type)};
}

Types InferIrfft(const Instruction& fft, const Types& declared) {
  const Type signal = Type::Of(fft.operands[0].dtype(), OnlyDeclared(declared).sizes());
  RequireTypes(TypesOf(fft.operands), Types(2, SpectrumOf(signal)), "operand");
  return {signal};
}

Arrays EvaluateIrfft(const Instruction& fft, const Arrays& operands) {
  const Type& type = fft.result().type();
  const int64_t n = type.shape.back();
  const std::vector<double> real = Widened<double>(operands[0]);
  const std::vector<double> imaginary = Widened<double>(operands[1]);
  std::vector<double> x(type.size());
  ForEachWeight(type.shape, [&](int64_t sample, int64_t bin, std::complex<double> weight) {
    // A bin stands for its mirror image too, unless it is its own.
    const double share = (2 * (bin % (n / 2 + 1)) % n == 0 ? 1 : 2) / static_cast<double>(n);
    x[sample] += share * (real[bin] * weight.real() + imaginary[bin] * weight.imag());
  });
  return {Narrowed(x, type)};
}

}  // namespace

Definitions FourierOps() {
  return {
      {.op = Op::kRfft,
       .name = "rfft",
       .operands = {1},
       .traits = kArithmetic,
       .infer = InferRfft,
       .evaluate = EvaluateRfft,
       .index_map = MapBesideLastAxis},
      {.op = Op::kIrfft,
       .name = "irfft",
       .operands = {2},
       .traits = kArithmetic,
       .infer = InferIrfft,
       .evaluate = EvaluateIrfft,
       .index_map = MapBesideLastAxis},
  };
}

}  // namespace kerf::ir
