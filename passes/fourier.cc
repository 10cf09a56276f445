#include "passes/fourier.h"

#include <bit>
#include <numbers>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the transforms are formulas in its
                     // words.
using Values = std::vector<Value>;

struct Complex {
  Value real, imaginary;  // The latter is null for zero.

  template <typename Change>
  Complex Each(Change change) const {
    return {change(real), imaginary ? change(imaginary) : Value()};
  }
  Complex Conjugate() const { return {real, -imaginary}; }
};

// `multiply` is any product that distributes over sums. Only x may be real.
template <typename Multiply>
Complex Times(const Complex& x, const Complex& y, Multiply multiply) {
  const Complex first = y.Each([&](Value part) { return multiply(x.real, part); });
  if (!x.imaginary) return first;
  const Complex second = y.Each([&](Value part) { return multiply(x.imaginary, part); });
  return {first.real - second.imaginary, first.imaginary + second.real};
}

Complex operator*(const Complex& x, const Complex& y) { return Times(x, y, std::multiplies()); }

Complex Reshaped(const Complex& x, const Extents& shape) {
  return x.Each([&](Value part) { return Reshape(part, shape); });
}

// Rows of that length: cut short, or padded with zeros.
Complex Resized(const Complex& x, int64_t length) {
  return x.Each([&](Value part) {
    const int64_t more = length - part.shape()[1];
    return more <= 0 ? SliceAxis(part, 1, 0, length)
                     : Pad(part, {0, 0}, {0, more}, ScalarLike(part, 0));
  });
}

Value Counter(Function& function, const Shape& shape, int64_t axis) {
  return Iota(function, {DType::kInt64, shape}, {axis});
}

// exp(-2πi × turns / n)
Complex Roots(Value turns, int64_t n, DType dtype) {
  const auto whole = static_cast<double>(n);
  const Value rest = Apply(Op::kRem, {turns, ScalarLike(turns, whole)});
  const Value angle = Convert(rest, DType::kFloat64) * (-2 * std::numbers::pi / whole);
  return {Convert(Apply(Op::kCos, {angle}), dtype), Convert(Apply(Op::kSin, {angle}), dtype)};
}

// exp(-2πi × row × column / n)
Complex RootMatrix(Value like, const Shape& shape, int64_t n) {
  Function& function = like.function();
  return Roots(Counter(function, shape, 0) * Counter(function, shape, 1), n, like.dtype());
}

// The first so many bins of the transform along axis 1, which become the last axis.
Complex Direct(const Complex& x, int64_t bins) {
  const int64_t n = x.real.shape()[1];
  return Times(x, RootMatrix(x.real, {n, bins}, n),
               [](Value signal, Value roots) { return Dot(signal, roots, {{1}, {0}}); });
}

Complex Transform(const Complex& x, int64_t bins, const CostModel& costs);

Complex CooleyTukey(const Complex& x, int64_t a, const CostModel& costs) {
  const Dim rows = x.real.size(0);
  const int64_t n = x.real.shape()[1], b = n / a;
  const auto swapped = [](Value part) { return Transpose(part, {0, 2, 1}); };
  const Complex coarse = Direct(Reshaped(x, {rows, a, b}), a).Each(swapped);
  const Complex twiddled = coarse * RootMatrix(x.real, {a, b}, n);
  const Complex fine = Transform(Reshaped(twiddled, {rows * a, b}), b, costs);
  return Reshaped(Reshaped(fine, {rows, a, b}).Each(swapped), {rows, n});
}

// Since 2kt = k² + t² - (k - t)², the transform is a convolution between two chirps.
Complex Bluestein(const Complex& x, const CostModel& costs) {
  Function& function = x.real.function();
  const int64_t n = x.real.shape()[1];
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const auto chirp_at = [&](Value t) { return Roots(t * t, 2 * n, x.real.dtype()); };
  const Complex chirp = chirp_at(Counter(function, {n}, 0));
  const Value place = Counter(function, {1, length}, 1);
  const Value distance = Apply(Op::kMin, {place, static_cast<double>(length) - place});
  const Complex filter = Transform(chirp_at(distance).Conjugate(), length, costs);
  const Complex spectrum = Transform(Resized(x * chirp, length), length, costs) * filter;
  const Complex convolved = Resized(Transform(spectrum.Conjugate(), length, costs), n).Conjugate();
  return convolved * chirp.Each([&](Value part) { return part / static_cast<double>(length); });
}

// The first so many bins of each row of a matrix.
Complex Transform(const Complex& x, int64_t bins, const CostModel& costs) {
  const int64_t n = x.real.shape()[1];
  int64_t radix = costs.largest_radix;
  while (n % radix != 0) --radix;
  if (n <= (radix > 1 ? costs.longest_direct_transform : costs.longest_direct_prime))
    return Direct(x, bins);
  return Resized(radix > 1 ? CooleyTukey(x, radix, costs) : Bluestein(x, costs), bins);
}

Values Lower(const Instruction& op, const Values& in, const CostModel& costs) {
  if ((op.op != Op::kRfft && op.op != Op::kIrfft) || IsEmpty(op.result())) return {};
  const Sizes shape = op.result().sizes();
  const int64_t n = NumberFor(op, shape.back());
  const Sizes matrix = {ProductOf({shape.begin(), shape.end() - 1}),
                        NumberFor(op, in[0].sizes().back())};
  if (op.op == Op::kRfft) {
    const Complex spectrum = Reshaped(Transform(Reshaped({in[0]}, matrix), n, costs), shape);
    return {spectrum.real, spectrum.imaginary};
  }
  // The inverse is the real part of the transform of the conjugate.

  const Value shares = BinMultiplicity(in[0], n) / static_cast<double>(n);
  const Complex weighted = Complex{in[0] * shares, in[1] * shares}.Conjugate();
  return {Reshape(Transform(Resized(Reshaped(weighted, matrix), n), n, costs).real, shape)};
}

}  // namespace

std::unique_ptr<Function> LowerFourier(const Function& function, const CostModel& costs) {
  return Rewrite(function, [&](const Instruction& op, const Values& in, auto& /*target*/) {
    return Lower(op, in, costs);
  });
}

}  // namespace kerf::passes
