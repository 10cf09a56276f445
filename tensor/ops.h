// numpy's part of keras.ops, with its broadcasting and Keras's type promotion.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// Constants. Inside Call, a shape may be built from the sizes of the input.

KERF_API Tensor Full(const Sizes& shape, double value, DType dtype = DType::kFloat32);
KERF_API Tensor Zeros(const Sizes& shape, DType dtype = DType::kFloat32);
KERF_API Tensor Ones(const Sizes& shape, DType dtype = DType::kFloat32);
KERF_API Tensor ZerosLike(const Tensor& x, std::optional<DType> dtype = {});
KERF_API Tensor OnesLike(const Tensor& x, std::optional<DType> dtype = {});
// 0, 1, ..., stop - 1
KERF_API Tensor Arange(const Size& stop, DType dtype = DType::kInt32);
inline Tensor Arange(std::int64_t stop, DType dtype = DType::kInt32) {
  return Arange(Size(stop), dtype);
}

// Elementwise.

KERF_API Tensor Cast(const Tensor& x, DType dtype);
KERF_API Tensor StopGradient(const Tensor& x);

KERF_API Tensor Abs(const Tensor& x);
KERF_API Tensor Sign(const Tensor& x);
KERF_API Tensor Floor(const Tensor& x);
KERF_API Tensor Ceil(const Tensor& x);
KERF_API Tensor Round(const Tensor& x);  // Halves go to the even neighbour.
KERF_API Tensor Square(const Tensor& x);
KERF_API Tensor Sqrt(const Tensor& x);
KERF_API Tensor Rsqrt(const Tensor& x);
KERF_API Tensor Exp(const Tensor& x);
KERF_API Tensor Expm1(const Tensor& x);
KERF_API Tensor Log(const Tensor& x);
KERF_API Tensor Log1p(const Tensor& x);
KERF_API Tensor Sin(const Tensor& x);
KERF_API Tensor Cos(const Tensor& x);
KERF_API Tensor Tanh(const Tensor& x);
KERF_API Tensor Erf(const Tensor& x);
KERF_API Tensor IsNan(const Tensor& x);
KERF_API Tensor IsFinite(const Tensor& x);

KERF_API Tensor operator-(const Tensor& x);
KERF_API Tensor operator+(const Tensor& x, const Tensor& y);
KERF_API Tensor operator-(const Tensor& x, const Tensor& y);
KERF_API Tensor operator*(const Tensor& x, const Tensor& y);
KERF_API Tensor operator/(const Tensor& x, const Tensor& y);  // Gives floats, as Python's does.
inline Tensor& operator+=(Tensor& x, const Tensor& y) { return x = x + y; }
inline Tensor& operator-=(Tensor& x, const Tensor& y) { return x = x - y; }
inline Tensor& operator*=(Tensor& x, const Tensor& y) { return x = x * y; }
inline Tensor& operator/=(Tensor& x, const Tensor& y) { return x = x / y; }
// These two fail the run where an integer is divided by zero.
KERF_API Tensor FloorDivide(const Tensor& x, const Tensor& y);
KERF_API Tensor Mod(const Tensor& x, const Tensor& y);          // Has the sign of y.
KERF_API Tensor DivideNoNan(const Tensor& x, const Tensor& y);  // Zero where y is.
KERF_API Tensor Power(const Tensor& x, const Tensor& y);
KERF_API Tensor Maximum(const Tensor& x, const Tensor& y);
KERF_API Tensor Minimum(const Tensor& x, const Tensor& y);
KERF_API Tensor Clip(const Tensor& x, const Tensor& low, const Tensor& high);

KERF_API Tensor Equal(const Tensor& x, const Tensor& y);
KERF_API Tensor NotEqual(const Tensor& x, const Tensor& y);
KERF_API Tensor operator<(const Tensor& x, const Tensor& y);
KERF_API Tensor operator<=(const Tensor& x, const Tensor& y);
KERF_API Tensor operator>(const Tensor& x, const Tensor& y);
KERF_API Tensor operator>=(const Tensor& x, const Tensor& y);
KERF_API Tensor LogicalNot(const Tensor& x);
KERF_API Tensor LogicalAnd(const Tensor& x, const Tensor& y);
KERF_API Tensor LogicalOr(const Tensor& x, const Tensor& y);
KERF_API Tensor LogicalXor(const Tensor& x, const Tensor& y);
KERF_API Tensor Where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);

// Reductions, over every axis unless some are given.

inline constexpr bool kKeepDims = true;

KERF_API Tensor Sum(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Prod(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Mean(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Var(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Std(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Max(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Min(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor Any(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor All(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
KERF_API Tensor LogSumExp(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
// The first position of the extreme, as int32. With no axis, it is a position in the flattened x.
KERF_API Tensor ArgMax(const Tensor& x, std::optional<std::int64_t> axis = {},
                       bool keepdims = false);
KERF_API Tensor ArgMin(const Tensor& x, std::optional<std::int64_t> axis = {},
                       bool keepdims = false);
KERF_API Tensor Cumsum(const Tensor& x, std::optional<std::int64_t> axis = {});
KERF_API Tensor Cumprod(const Tensor& x, std::optional<std::int64_t> axis = {});

// Sorting. Equal elements keep their order, NaN is the largest, and positions are int32.

KERF_API Tensor Sort(const Tensor& x, std::int64_t axis = -1);
KERF_API Tensor ArgSort(const Tensor& x, std::int64_t axis = -1);
// The k largest along the last axis, the largest first, and their positions.
KERF_API std::pair<Tensor, Tensor> TopK(const Tensor& x, std::int64_t k);

// Shapes.

// A size of -1 is inferred.
KERF_API Tensor Reshape(const Tensor& x, const Sizes& shape);
KERF_API Tensor ExpandDims(const Tensor& x, std::int64_t axis);
KERF_API Tensor Squeeze(const Tensor& x, const Ints& axes = {});
// Reverses the order of the axes unless another is given.
KERF_API Tensor Transpose(const Tensor& x, const Ints& axes = {});
KERF_API Tensor MoveAxis(const Tensor& x, std::int64_t source, std::int64_t destination);
KERF_API Tensor SwapAxes(const Tensor& x, std::int64_t first, std::int64_t second);
KERF_API Tensor BroadcastTo(const Tensor& x, const Sizes& shape);
KERF_API Tensor Flip(const Tensor& x, const Ints& axes = {});
KERF_API Tensor Repeat(const Tensor& x, std::int64_t times, std::int64_t axis);
KERF_API Tensor Tile(const Tensor& x, const Ints& times);

KERF_API Tensor Concatenate(const std::vector<Tensor>& parts, std::int64_t axis = 0);
KERF_API Tensor Stack(const std::vector<Tensor>& parts, std::int64_t axis = 0);
KERF_API std::vector<Tensor> Split(const Tensor& x, std::int64_t sections, std::int64_t axis = 0);
KERF_API std::vector<Tensor> SplitAt(const Tensor& x, const Ints& positions, std::int64_t axis = 0);

// How much to put before and after, for each axis.
using PadWidths = std::vector<std::pair<std::int64_t, std::int64_t>>;
KERF_API Tensor Pad(const Tensor& x, const PadWidths& widths, double value = 0);

// x[indices], for indices that are put together at run time.
KERF_API Tensor GetItem(const Tensor& x, const std::vector<Index>& indices);
// A negative index counts from the end, and one that is still outside the axis fails the run.
KERF_API Tensor Take(const Tensor& x, const Tensor& indices, std::int64_t axis);
KERF_API Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, std::int64_t axis);
// An index outside [0, classes) gives all zeros.
KERF_API Tensor OneHot(const Tensor& indices, std::int64_t classes, DType dtype = DType::kFloat32);

// Products.

KERF_API Tensor Matmul(const Tensor& x, const Tensor& y);
KERF_API Tensor Einsum(const std::string& subscripts, const std::vector<Tensor>& operands);

}  // namespace kerf
