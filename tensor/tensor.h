// The values that formulas are written in.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/array.h"
#include "kerf/base/nest.h"
#include "kerf/tensor/size.h"

namespace kerf {

// Axes or sizes, written as one number or as several: `3` or `{3, 3}`.
struct Ints : std::vector<std::int64_t> {
  Ints() = default;
  Ints(std::int64_t number) : vector(1, number) {}
  Ints(std::initializer_list<std::int64_t> numbers) : vector(numbers) {}
  Ints(std::vector<std::int64_t> numbers) : vector(std::move(numbers)) {}
};

// numpy's indexing: x[:, 1:-1, None, ..., 0] is x[{kAll, Range{1, -1}, kNewAxis, kEllipsis, 0}].
struct Range {
  std::optional<Size> start{}, stop{};
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Index = std::variant<std::int64_t, Range, NewAxis, Ellipsis>;
inline constexpr Range kAll;
inline constexpr NewAxis kNewAxis;
inline constexpr Ellipsis kEllipsis;

// An immutable handle of one of three kinds:
//  - concrete, when it is made of numbers. Ops on it run by the time that their value is asked for;
//  - traced, inside Jit or Layer::Call. Ops then add to the program that is being compiled;
//  - symbolic, when it comes from Input. Ops and layers then record the nodes of a Network.
class KERF_API Tensor {
 public:
  // Internal.
  struct Impl;

  // No tensor: false in a condition, and an error in an op.
  Tensor() = default;
  // A constant, which shares the array's elements.
  Tensor(Array value);
  // As in Keras, a number takes the type of the tensors that it meets: `2 * x` keeps x's type.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Tensor(T number) : Tensor(Number(static_cast<Widened<T>>(number))) {}
  Tensor(const Size& size);  // It is such a number too.
  // Internal.
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  explicit operator bool() const { return impl_ != nullptr; }

  // Here and in every op, a negative axis counts from the end.
  Size size(std::int64_t axis) const;
  Sizes sizes() const;
  // Their numbers, which fixes those axes. One may be kNone while a model is being put together.
  std::int64_t shape(std::int64_t axis) const;
  const Shape& shape() const;
  int rank() const;
  DType dtype() const;

  // The steps of a sequence that count, as booleans, or no tensor if they all do. Layers read it,
  // and ops neither read it nor pass it on.
  Tensor mask() const;
  // The same traced or concrete tensor with another mask, or with none.
  Tensor WithMask(Tensor mask) const;

  Tensor operator[](std::int64_t index) const;
  Tensor operator[](std::initializer_list<Index> indices) const;

  // The numbers of a concrete tensor. Throws Error for the other kinds.
  Array ToArray() const;

  // Whether both are the same tensor, symbolic or not. Equal compares elements.
  bool Is(const Tensor& other) const;

  // Internal.
  const Impl& impl() const;

 private:
  template <typename T>
  using Widened =
      std::conditional_t<std::is_same_v<T, bool>, bool,
                         std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;
  static Tensor Number(bool number);
  static Tensor Number(std::int64_t number);
  static Tensor Number(double number);

  std::shared_ptr<const Impl> impl_;
};

using Tensors = Nest<Tensor>;
using Arrays = Nest<Array>;
using Shapes = Nest<Shape>;

// What is known of a tensor before it has numbers.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::kFloat32;

  bool operator==(const TensorSpec&) const = default;
};
using TensorSpecs = Nest<TensorSpec>;

using TensorFunction = std::function<Tensors(const Tensors&)>;

}  // namespace kerf
