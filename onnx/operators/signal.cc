// Fourier transforms and their windows. A last axis of 2 has the real and the imaginary part.
#include <numbers>

#include "kerf/tensor/fourier.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"

namespace kerf::onnx {
namespace {

using Complex = std::pair<Tensor, Tensor>;

// All the bins of a real signal's transform. The upper ones mirror the lower.
Complex WholeSpectrum(const Tensor& signal) {
  const int64_t length = signal.shape(-1);
  const auto [real, imaginary] = Rfft(signal);
  const Tensor bins = Arange(length), mirrored = Minimum(bins, length - bins);
  return {tensor::TakeClamped(real, mirrored, -1),
          tensor::TakeClamped(imaginary, mirrored, -1) * Where(Equal(bins, mirrored), 1, -1)};
}

// Along the axis before the last.
Tensor Transform(const Tensor& signal, bool is_inverse, bool is_one_sided) {
  const Tensor real = Along(signal, -1, 0);
  Complex spectrum = is_one_sided ? Rfft(real) : WholeSpectrum(real);
  auto& [a, b] = spectrum;
  if (is_inverse) b = -b;
  if (signal.shape(-1) == 2) {
    const auto [c, d] =
        is_one_sided ? Rfft(Along(signal, -1, 1)) : WholeSpectrum(Along(signal, -1, 1));
    spectrum = {is_inverse ? a + d : a - d, b + c};
  }
  return is_inverse ? Stack({a, b}, -1) / real.size(-1) : Stack({a, b}, -1);
}

// Cut short or padded with zeros, along the axis before the last.
Tensor WithLength(const Tensor& signal, int64_t length) {
  PadWidths widths(signal.rank());
  widths.end()[-2].second = std::max<int64_t>(length - signal.shape(-2), 0);
  return Along(Pad(signal, widths), -2, Range{0, length});
}

Tensors Fourier(Node& x) {
  const int64_t given =
      x.optional(2) ? x.size(2).number() : x.integer("axis", x.opset() < 20 ? 1 : -2);
  const int64_t axis = tensor::ResolveAxis(given, x[0].rank());
  Require(axis < x[0].rank() - 1, "Its axis cannot be the last.");
  const Tensor signal = MoveAxis(Wide(x[0]), axis, -2);
  const bool is_inverse = x.flag("inverse"), is_one_sided = x.flag("onesided"),
             gives_real = is_inverse && is_one_sided;
  const int64_t length = x.optional(1) ? x.size(1).number()
                                       : (gives_real ? 2 * signal.shape(-2) - 2 : signal.shape(-2));
  Require(length > 0, "Its length must be positive.");
  const Tensor fitted = WithLength(signal, gives_real ? length / 2 + 1 : length);
  const Tensor y = gives_real
                       ? ExpandDims(Irfft(Along(fitted, -1, 0), Along(fitted, -1, 1), length), -1)
                       : Transform(fitted, is_inverse, is_one_sided);
  return Cast(MoveAxis(y, -2, axis), x[0].dtype());
}

Tensors ShortTimeFourier(Node& x) {
  const Tensor signal = Wide(x[0].rank() == 2 ? ExpandDims(x[0], -1) : x[0]);
  const int64_t hop = x.size(1).number(),
                length = x.optional(3) ? x.size(3).number() : x[2].shape(0);
  Require(signal.rank() == 3 && hop > 0 && length > 0,
          "It takes a batch of signals, and a positive step and length.");
  const Tensor starts = Arange(FloorDivide(signal.size(1) - length, hop) + 1) * hop;
  const Tensor frames = tensor::TakeClamped(signal, ExpandDims(starts, 1) + Arange(length), 1);
  return Cast(Transform(x.optional(2) ? frames * ExpandDims(x[2], 1) : frames, /*is_inverse=*/false,
                        x.flag("onesided", true)),
              x[0].dtype());
}

Tensor CosineWindow(Node& x, double constant, double first, double second = 0) {
  const Size size = x.size(0);
  const Tensor angles = Arange(size, DType::kFloat64) * (2 * std::numbers::pi) /
                        (x.flag("periodic", true) ? size : size - 1);
  return Cast(constant - first * Cos(angles) + second * Cos(2 * angles),
              x.dtype("output_datatype", DType::kFloat32));
}

Tensors Hamming(Node& x) {
  return x.opset() < 29 ? CosineWindow(x, 25.0 / 46, 21.0 / 46)
                        : CosineWindow(x, x.number("alpha", 0.54F), x.number("beta", 0.46F));
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"DFT",            Fourier},
  {"STFT",           ShortTimeFourier},
  {"HannWindow",     KERF_FORMULA(CosineWindow(x, 0.5, 0.5))},
  {"HammingWindow",  Hamming},
  {"BlackmanWindow", KERF_FORMULA(CosineWindow(x, 0.42, 0.5, 0.08))},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> SignalRows() { return kRows; }

}  // namespace kerf::onnx
