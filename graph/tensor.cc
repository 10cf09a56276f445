// Tensor, and Variable, which is one.
#include "kerf/graph/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/trace.h"
#include "ir/builder.h"
#include "ir/element.h"
#include "kerf/graph/module.h"
#include "kerf/graph/ops.h"
#include "kerf/graph/random.h"

namespace kerf {

using graph::As;
using graph::MakeTensor;
using graph::StateOf;
using graph::VariableState;

namespace {

// Array::Full takes a double, which cannot hold every int64.
Array FilledWith(const Array& scalar, const Shape& shape) {
  Array array = Array::Uninitialized(shape, scalar.dtype());
  ir::WithElementType(array.dtype(), [&]<typename T>(T) {
    std::ranges::fill(array.values<T>(), *scalar.data<T>());
  });
  return array;
}

}  // namespace

Tensor::Tensor(Array value) {
  TensorSpec spec = {value.shape(), value.dtype()};
  *this = MakeTensor({std::move(spec), graph::Constant{std::move(value)}});
}

Tensor Tensor::Number(bool number) {
  return MakeTensor({{{}, DType::kBool}, graph::Constant{Array({}, {number}), true}});
}

Tensor Tensor::Number(int64_t number) {
  const DType dtype = std::in_range<int32_t>(number) ? DType::kInt32 : DType::kInt64;
  return MakeTensor({{{}, dtype}, graph::Constant{Array({}, {number}), true}});
}

Tensor Tensor::Number(double number) {
  return MakeTensor({{{}, DType::kFloat32}, graph::Constant{Array({}, {number}), true}});
}

const Tensor::Impl& Tensor::impl() const {
  if (impl_ == nullptr) {
    throw Error("A Tensor or Variable was used before it was given a value. Has Build set it?");
  }
  return *impl_;
}

const Shape& Tensor::shape() const { return impl().spec.shape; }
int64_t Tensor::shape(int64_t axis) const { return shape()[graph::ResolveAxis(axis, rank())]; }
DType Tensor::dtype() const { return impl().spec.dtype; }

Tensor Tensor::mask() const {
  if (const auto* traced = As<graph::Traced>(*this)) return traced->mask;
  if (const auto* constant = As<graph::Constant>(*this)) return constant->mask;
  const auto* symbolic = As<graph::Symbolic>(*this);
  if (symbolic == nullptr || !symbolic->mask) return {};
  return MakeTensor({{*symbolic->mask, DType::kBool},
                     graph::Symbolic{symbolic->node, graph::Symbolic::kMask, symbolic->index}});
}

Tensor Tensor::WithMask(Tensor mask) const {
  if (const auto* constant = As<graph::Constant>(*this)) {
    return MakeTensor(
        {impl().spec, graph::Constant{constant->value, constant->weak, std::move(mask)}});
  }
  graph::Trace& trace = graph::Trace::For("WithMask");
  return trace.Wrap(trace.ValueOf(*this), std::move(mask));
}

Tensor Tensor::operator[](int64_t index) const { return GetItem(*this, {index}); }

Tensor Tensor::operator[](std::initializer_list<Index> indices) const {
  return GetItem(*this, indices);
}

Array Tensor::ToArray() const {
  if (const auto* constant = std::get_if<graph::Constant>(&impl().source)) {
    return constant->value.AsType(dtype());
  }
  if (const auto* state = As<std::shared_ptr<VariableState>>(*this)) {
    const graph::TracePause pause;
    return (*state)->storage()->contents().Clone();
  }
  throw Error(fmt::format(
      "A {} tensor of shape {} has no numbers. Call a model or a Jit function on arrays for them, "
      "or derive a layer from Dynamic to see them as it runs.",
      As<graph::Traced>(*this) != nullptr ? "traced" : "symbolic", ShapeToString(shape())));
}

bool Tensor::Is(const Tensor& other) const {
  const auto* a = As<graph::Symbolic>(*this);
  const auto* b = As<graph::Symbolic>(other);
  if (a == nullptr || b == nullptr) return impl_ == other.impl_;
  return a->node == b->node && a->role == b->role && a->index == b->index;
}

namespace graph {

std::shared_ptr<runtime::Storage> VariableState::storage() {
  std::unique_lock lock(mutex_);
  if (storage_ != nullptr) return storage_;
  lock.unlock();  // The initializer may wait to trace, and a thread that traces may wait here.
  const Array value = options.initializer(spec.shape, spec.dtype, seed);
  if (value.shape() != spec.shape) {
    throw Error(fmt::format("The initializer of \"{}\" gave the shape {} instead of {}.", path,
                            ShapeToString(value.shape()), ShapeToString(spec.shape)));
  }
  // A user's initializer may hand out the same array again.
  Array contents = value.AsType(spec.dtype).Clone();
  lock.lock();
  if (storage_ == nullptr) storage_ = std::make_shared<runtime::Storage>(std::move(contents));
  return storage_;
}

void VariableState::Store(const Array& value) {
  const std::lock_guard lock(mutex_);
  if (storage_ == nullptr) {
    storage_ = std::make_shared<runtime::Storage>(value.Clone());
  } else {
    std::copy_n(value.bytes(), value.byte_size(), storage_->Write());
  }
}

void VariableState::Adopt(const Array& value) {
  std::unique_lock lock(mutex_);
  if (storage_ == nullptr) {
    storage_ = std::make_shared<runtime::Storage>(value);
  } else {
    lock.unlock();
    Store(value);
  }
}

VariableState& StateOf(const Variable& variable) {
  return *std::get<std::shared_ptr<VariableState>>(variable.impl().source);
}

}  // namespace graph

namespace {

Array ZeroFill(const Shape& shape, DType dtype, uint64_t /*seed*/) {
  return Array::Zeros(shape, dtype);
}

Tensor NewVariable(std::string name, Shape shape, VariableOptions options, uint64_t seed) {
  auto state = std::make_shared<VariableState>();
  const std::string& scope = NameScope::current();
  state->path = scope.empty() ? name : scope + "/" + name;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw Error(fmt::format(
        "The variable \"{}\" would have the shape {}, but every size must be known. Give the "
        "model's Input a size for that axis.",
        state->path, ShapeToString(shape)));
  }
  state->name = std::move(name);
  state->spec = {std::move(shape), options.dtype};
  state->seed = seed;
  state->trainable = options.trainable;
  state->options = std::move(options);
  return MakeTensor({state->spec, state});
}

VariableOptions WithInitializer(VariableOptions options) {
  if (!options.initializer) {
    options.initializer = IsFloat(options.dtype) ? "glorot_uniform" : Initializer(ZeroFill);
  }
  return options;
}

VariableOptions WithDType(VariableOptions options, DType dtype) {
  options.dtype = dtype;
  return options;
}

}  // namespace

Variable::Variable(std::string name, Shape shape, VariableOptions options)
    : Tensor(NewVariable(std::move(name), std::move(shape), WithInitializer(std::move(options)),
                         NextRandomSeed())) {}

Variable::Variable(std::string name, const Array& value, VariableOptions options)
    : Tensor(NewVariable(std::move(name), value.shape(),
                         WithDType(std::move(options), value.dtype()), 0)) {
  StateOf(*this).Store(value);
}

const std::string& Variable::name() const { return StateOf(*this).name; }
const std::string& Variable::path() const { return StateOf(*this).path; }
bool Variable::trainable() const { return StateOf(*this).trainable; }
void Variable::set_trainable(bool trainable) const { StateOf(*this).trainable = trainable; }
const Regularizer& Variable::regularizer() const { return StateOf(*this).options.regularizer; }
const Constraint& Variable::constraint() const { return StateOf(*this).options.constraint; }

Tensor Variable::Read() const {
  return graph::Tracing() ? graph::Wrap(graph::ValueOf(*this)) : Tensor(value());
}

void Variable::Assign(const Tensor& value) const {
  const auto fits = [](int64_t given, int64_t own) { return given == own || given == kNone; };
  if (value.rank() > 0 && !std::ranges::equal(value.shape(), shape(), fits)) {
    throw Error(fmt::format("The variable \"{}\" has the shape {}, but was assigned one of {}.",
                            path(), ShapeToString(shape()), ShapeToString(value.shape())));
  }
  if (graph::Trace* trace = graph::Trace::Current()) {
    trace->Assign(*this, ir::BroadcastTo(graph::ValueOf(value, dtype()), shape()));
    return;
  }
  const auto* constant = As<graph::Constant>(value);
  const Array array = (constant != nullptr ? constant->value : value.ToArray()).AsType(dtype());
  StateOf(*this).Store(array.shape() == shape() ? array : FilledWith(array, shape()));
}

void Variable::AssignAdd(const Tensor& value) const { Assign(*this + value); }
void Variable::AssignSub(const Tensor& value) const { Assign(*this - value); }

}  // namespace kerf
