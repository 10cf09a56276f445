#include "kerf/tensor/variable.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>
#include <utility>

#include "base/element.h"
#include "ir/builder.h"
#include "kerf/tensor/name_scope.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tensor/stream_state.h"
#include "tensor/trace.h"

namespace kerf {

using tensor::As;
using tensor::MakeTensor;
using tensor::StateOf;
using tensor::VariableState;

namespace tensor {

std::shared_ptr<runtime::Storage> VariableState::storage() {
  std::unique_lock lock(mutex_);
  if (storage_ != nullptr) return storage_;
  const auto initializer = options.initializer;
  lock.unlock();  // The initializer is the user's code, and may read other variables.
  const Array value = initializer(spec.shape, spec.dtype, seed);
  if (value.shape() != spec.shape) {
    throw Error(fmt::format("The initializer of \"{}\" gave the shape {} instead of {}.", path,
                            ShapeToString(value.shape()), ShapeToString(spec.shape)));
  }
  // A user's initializer may hand out the same array again.
  Array contents = value.AsType(spec.dtype).Clone();
  lock.lock();
  if (storage_ == nullptr) storage_ = std::make_shared<runtime::Storage>(std::move(contents));
  options.initializer = nullptr;  // It may hold as much memory as the value.
  return storage_;
}

void VariableState::Store(const Array& value) {
  const std::lock_guard lock(mutex_);
  if (storage_ == nullptr) {
    storage_ = std::make_shared<runtime::Storage>(value.Clone());
    options.initializer = nullptr;
  } else {
    std::copy_n(value.bytes(), value.byte_size(), OwnInStream(storage_)->Write());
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

}  // namespace tensor

namespace {

// Array::Full takes a double, which cannot hold every int64.
Array FilledWith(const Array& scalar, const Shape& shape) {
  Array array = Array::Uninitialized(shape, scalar.dtype());
  WithElementType(array.dtype(),
                  [&]<typename T>(T) { std::ranges::fill(array.values<T>(), *scalar.data<T>()); });
  return array;
}

// The last two axes are the inputs and the outputs, and any others a receptive field.
Array GlorotUniformOrZeros(const Shape& shape, DType dtype, uint64_t seed) {
  Array array = Array::Zeros(shape, IsFloat(dtype) ? DType::kFloat64 : dtype);
  if (!IsFloat(dtype) || array.size() == 0) return array;
  const int64_t size = array.size();
  const int64_t fans = shape.size() < 2 ? 2 * size : size / shape.back() + size / shape.end()[-2];
  const double limit = std::sqrt(6 / static_cast<double>(fans));
  std::mt19937_64 engine(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (double& element : array.values<double>()) element = uniform(engine) * limit;
  return array;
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
  if (options.dtype == DType::kString)
    throw Error(fmt::format("The variable \"{}\" cannot hold strings, only numbers.", state->path));
  state->name = std::move(name);
  state->spec = {std::move(shape), options.dtype};
  state->seed = seed;
  static std::atomic<uint64_t> last_id = 0;
  state->id = ++last_id;
  state->trainable = options.trainable;
  state->options = std::move(options);
  return MakeTensor({state->spec, state});
}

VariableOptions WithInitializer(VariableOptions options) {
  if (!options.initializer) options.initializer = GlorotUniformOrZeros;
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
const std::function<Tensor(const Tensor&)>& Variable::regularizer() const {
  return StateOf(*this).options.regularizer;
}
const std::function<Tensor(const Tensor&)>& Variable::constraint() const {
  return StateOf(*this).options.constraint;
}

Tensor Variable::Read() const {
  return tensor::Tracing() ? tensor::Wrap(tensor::ValueOf(*this)) : Tensor(value());
}

void Variable::Assign(const Tensor& value) const {
  const auto fits = [](int64_t given, int64_t own) { return given == own || given == kNone; };
  if (value.rank() > 0 && !std::ranges::equal(value.shape(), shape(), fits)) {
    throw Error(fmt::format("The variable \"{}\" has the shape {}, but was assigned one of {}.",
                            path(), ShapeToString(shape()), ShapeToString(value.shape())));
  }
  if (tensor::Trace* trace = tensor::Trace::Current()) {
    trace->Assign(*this, ir::BroadcastTo(tensor::ValueOf(value, dtype()), shape()));
    return;
  }
  const auto* constant = As<tensor::Constant>(value);
  const Array array = (constant != nullptr ? constant->value : value.ToArray()).AsType(dtype());
  StateOf(*this).Store(array.shape() == shape() ? array : FilledWith(array, shape()));
}

void Variable::AssignAdd(const Tensor& value) const { Assign(*this + value); }
void Variable::AssignSub(const Tensor& value) const { Assign(*this - value); }

}  // namespace kerf
