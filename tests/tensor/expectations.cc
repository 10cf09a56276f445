#include "tests/tensor/expectations.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kerf::test {

Array Floats(Shape shape, const std::vector<float>& values) { return {std::move(shape), values}; }

Array Integers(Shape shape, const std::vector<int32_t>& values) {
  return {std::move(shape), values};
}

Array Noise(Shape shape) {
  Array array = Array::Uninitialized(std::move(shape));
  for (double i = 1; float& value : array.values<float>()) {
    value = static_cast<float>(std::sin(i * i));
    ++i;
  }
  return array;
}

testing::AssertionResult Near(const Tensor& got, const Array& want) {
  if (got.shape() != want.shape() || got.dtype() != want.dtype()) {
    return testing::AssertionFailure()
           << "got " << DTypeName(got.dtype()) << ShapeToString(got.shape()) << ", want "
           << DTypeName(want.dtype()) << ShapeToString(want.shape());
  }
  return Near(got, want.ToVector<double>());
}

testing::AssertionResult Near(const Tensor& got, const std::vector<double>& flat) {
  const std::vector<double> values = got.ToArray().ToVector<double>();
  const auto near = [](double a, double b) {
    return std::abs(a - b) <= 1e-5 * std::max(1.0, std::abs(b));
  };
  if (std::ranges::equal(values, flat, near)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "got " << testing::PrintToString(values) << ", want " << testing::PrintToString(flat);
}

testing::AssertionResult Refuses(const std::function<void()>& action, const std::string& text) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(text) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "there was no Error";
}

}  // namespace kerf::test
