#include "quantize/rounding.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace kerf::quantize {
namespace {

// Clipping a block's extremes a little gives the rest finer steps.
constexpr float kShares[] = {1, 0.94F, 0.88F, 0.82F};
constexpr float kLargestInt4 = 15;

// Smoothing pays where the largest channel is so many times the median one.
constexpr float kUneven = 3;
// A channel that was nearly silent in the data may speak later.
constexpr float kQuietest = 1.0F / 32;

float Usable(float scale) { return scale >= FLT_MIN ? scale : 1; }

// To the nearest, and ties to even, for a number that is small. It needs no call to libm.
float Nearest(float x) {
  constexpr float kShifter = 0x1.8p23F;
  return (x + kShifter) - kShifter;
}

Steps StepsBetween(float least, float most, float largest_code) {
  const float scale =
      Usable(std::max(most, 0.0F) / largest_code - std::min(least, 0.0F) / largest_code);
  return {scale, static_cast<int32_t>(Nearest(std::clamp(-least / scale, 0.0F, largest_code)))};
}

float Int4Code(float x, Steps steps) {
  return Nearest(std::clamp(x / steps.scale + static_cast<float>(steps.zero), 0.0F, kLargestInt4));
}

double SquaredError(std::span<const float> block, Steps steps) {
  double sum = 0;
  for (const float x : block) {
    const float error = (Int4Code(x, steps) - static_cast<float>(steps.zero)) * steps.scale - x;
    sum += error * error;
  }
  return sum;
}

double Relative(double squared_error, std::span<const float> values) {
  double sum = 0;
  for (const double x : values) sum += x * x;
  return sum > 0 ? std::sqrt(squared_error / sum) : 0;
}

}  // namespace

RoundedWeights ToInt8(const Array& weights, int64_t axis) {
  const std::span<const float> values = weights.values<float>();
  const int64_t channels = weights.shape()[axis], run = axis == 0 ? weights.size() / channels : 1;
  RoundedWeights rounded = {Array::Uninitialized(weights.shape(), DType::kInt8),
                            Array::Zeros({channels})};
  const std::span scales(rounded.scales.data<float>(), channels);
  const auto for_each = [&](auto visit) {
    for (int64_t i = 0; i < weights.size();) {
      for (float& scale : scales) {
        for (const int64_t end = i + run; i < end; ++i) visit(i, scale);
      }
    }
  };
  for_each([&](int64_t i, float& scale) { scale = std::max(scale, std::abs(values[i])); });
  for (float& scale : scales) scale = Usable(scale / INT8_MAX);
  int8_t* const codes = rounded.codes.data<int8_t>();
  for_each([&](int64_t i, float scale) {
    const float code = Nearest(values[i] / scale), error = code * scale - values[i];
    codes[i] = static_cast<int8_t>(code);
    rounded.error += error * error;
  });
  rounded.error = Relative(rounded.error, values);
  return rounded;
}

RoundedWeights ToInt4(const Array& matrix, int64_t axis, int64_t block) {
  const std::span<const float> values = matrix.values<float>();
  const int64_t depth = matrix.shape()[axis];
  Shape table = matrix.shape();
  table[axis] = (depth - 1) / block + 1;
  RoundedWeights rounded = {Array::Uninitialized(matrix.shape(), DType::kUInt8),
                            Array::Uninitialized(table, DType::kFloat32),
                            Array::Uninitialized(table, DType::kUInt8)};
  uint8_t* const codes = rounded.codes.data<uint8_t>();
  const int64_t width = matrix.shape()[1], stride = axis == 0 ? width : 1;
  std::vector<float> own;
  for (int64_t place = 0; place < rounded.scales.size(); ++place) {
    int64_t index[] = {place / table[1], place % table[1]};
    index[axis] *= block;
    const int64_t first = index[0] * width + index[1];
    own.resize(std::min(block, depth - index[axis]));
    for (int64_t i = 0; float& x : own) x = values[first + stride * i++];
    const auto [least, most] = std::ranges::minmax(own);
    Steps best = {1, 0};
    double error = INFINITY;
    for (const float share : kShares) {
      const Steps steps = StepsBetween(least * share, most * share, kLargestInt4);
      if (const double other = SquaredError(own, steps); other < error) best = steps, error = other;
    }
    for (int64_t i = 0; const float x : own)
      codes[first + stride * i++] = static_cast<uint8_t>(Int4Code(x, best));
    rounded.scales.data<float>()[place] = best.scale;
    rounded.zeros.data<uint8_t>()[place] = static_cast<uint8_t>(best.zero);
    rounded.error += error;
  }
  rounded.error = Relative(rounded.error, values);
  return rounded;
}

// A NaN stays.
void Extremes::Add(std::span<const float> lower, std::span<const float> upper) {
  least.resize(lower.size());
  most.resize(upper.size());
  for (size_t i = 0; i < lower.size(); ++i) {
    least[i] = std::isnan(lower[i]) ? lower[i] : std::min(least[i], lower[i]);
    most[i] = std::max(most[i], upper[i]);
  }
}

Steps StepsFor(const Extremes& seen, std::span<const float> gains) {
  float least = 0, most = 0;
  for (size_t i = 0; i < seen.least.size(); ++i) {
    const float gain = gains.empty() ? 1 : gains[i];
    least = std::min(least, seen.least[i] * gain);
    most = std::max(most, seen.most[i] * gain);
  }
  return StepsBetween(least, most, UINT8_MAX);
}

std::vector<float> SmoothingGains(const Extremes& seen, std::span<const float> largest_weights) {
  std::vector<float> reach(seen.most.size());
  std::ranges::transform(seen.least, seen.most, reach.begin(),
                         [](float least, float most) { return std::max(-least, most); });
  std::vector<float> gains = reach;
  std::ranges::sort(gains);
  const float largest = gains.back(), heaviest = std::ranges::max(largest_weights);
  if (largest <= kUneven * gains[gains.size() / 2] || heaviest == 0) return {};
  for (size_t i = 0; i < gains.size(); ++i)
    gains[i] = std::sqrt(std::max(largest_weights[i] / heaviest, kQuietest) /
                         std::max(reach[i] / largest, kQuietest));
  return gains;
}

}  // namespace kerf::quantize
