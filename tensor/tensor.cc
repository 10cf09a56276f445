#include "kerf/tensor/tensor.h"

#include <fmt/format.h>

#include <utility>

#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/stream_state.h"
#include "tensor/trace.h"

namespace kerf {

using tensor::As;
using tensor::MakeTensor;
using tensor::PlaceholderOf;

Tensor::Tensor(Array value) {
  TensorSpec spec = {value.shape(), value.dtype()};
  *this = MakeTensor({std::move(spec), tensor::Constant{std::move(value)}});
}

Tensor Tensor::Number(bool number) {
  return MakeTensor({{{}, DType::kBool}, tensor::Constant{Array({}, {number}), true}});
}

Tensor Tensor::Number(int64_t number) {
  const DType dtype = std::in_range<int32_t>(number) ? DType::kInt32 : DType::kInt64;
  return MakeTensor({{{}, dtype}, tensor::Constant{Array({}, {number}), true}});
}

Tensor Tensor::Number(double number) {
  return MakeTensor({{{}, DType::kFloat32}, tensor::Constant{Array({}, {number}), true}});
}

const Tensor::Impl& Tensor::impl() const {
  if (impl_ == nullptr) {
    throw Error("A Tensor or Variable was used before it was given a value. Has Build set it?");
  }
  return *impl_;
}

Tensor::Tensor(const Size& size) {
  if (!size.is_free()) {
    *this = size.number();
    return;
  }
  const ir::Value number =
      ir::ValueOfSize(tensor::Trace::For("A free Size").function(), size.dim());
  *this = tensor::WrapWeak(ir::Convert(number, DType::kInt32));
}

int Tensor::rank() const { return static_cast<int>(impl().spec.shape.size()); }

Size Tensor::size(int64_t axis) const {
  axis = tensor::ResolveAxis(axis, rank());
  if (const int64_t number = impl().spec.shape[axis]; number != kNone) return number;
  const auto* traced = As<tensor::Traced>(*this);
  return Size(traced != nullptr && !traced->sizes.empty() ? traced->sizes[axis]
                                                          : ir::Dim::Unknown());
}

Sizes Tensor::sizes() const {
  Sizes all;
  for (int axis = 0; axis < rank(); ++axis) all.push_back(size(axis));
  return all;
}

int64_t Tensor::shape(int64_t axis) const { return size(axis).number(); }

const Shape& Tensor::shape() const {
  const auto* traced = As<tensor::Traced>(*this);
  if (traced == nullptr || traced->sizes.empty()) return impl().spec.shape;
  for (const ir::Dim& size : traced->sizes) tensor::Trace::For("A free Size").Fix(size);
  return traced->example;
}

DType Tensor::dtype() const { return impl().spec.dtype; }

Tensor Tensor::mask() const {
  if (const auto* traced = As<tensor::Traced>(*this)) return traced->mask;
  if (const auto* constant = As<tensor::Constant>(*this)) return constant->mask;
  const tensor::Placeholder* placeholder = PlaceholderOf(*this);
  return placeholder != nullptr ? placeholder->Mask() : Tensor();
}

Tensor Tensor::WithMask(Tensor mask) const {
  if (As<tensor::Pending>(*this) != nullptr) return Tensor(ToArray()).WithMask(std::move(mask));
  if (const auto* constant = As<tensor::Constant>(*this)) {
    return MakeTensor(
        {impl().spec, tensor::Constant{constant->value, constant->weak, std::move(mask)}});
  }
  tensor::Trace& trace = tensor::Trace::For("WithMask");
  return trace.Wrap(trace.ValueOf(*this), std::move(mask));
}

Tensor Tensor::operator[](int64_t index) const { return GetItem(*this, {index}); }

Tensor Tensor::operator[](std::initializer_list<Index> indices) const {
  return GetItem(*this, indices);
}

Array Tensor::ToArray() const {
  if (const auto* constant = std::get_if<tensor::Constant>(&impl().source)) {
    return constant->value.AsType(dtype());
  }
  if (const auto* pending = As<tensor::Pending>(*this)) return tensor::Evaluate(*pending);
  if (const auto* state = As<std::shared_ptr<tensor::VariableState>>(*this)) {
    const tensor::TracePause pause;
    return tensor::InStream((*state)->storage())->contents().Clone();
  }
  throw Error(fmt::format(
      "A {} tensor of shape {} has no numbers. Call a model or a Jit function on arrays for them, "
      "or derive a layer from Dynamic to see them as it runs.",
      As<tensor::Traced>(*this) != nullptr ? "traced" : "symbolic", ShapeToString(shape())));
}

bool Tensor::Is(const Tensor& other) const {
  const tensor::Placeholder *a = PlaceholderOf(*this), *b = PlaceholderOf(other);
  return a != nullptr && b != nullptr ? a->Is(*b) : impl_ == other.impl_;
}

}  // namespace kerf
