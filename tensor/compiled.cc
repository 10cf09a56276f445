#include "tensor/compiled.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/specialize.h"
#include "tensor/runners.h"
#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

std::vector<ir::Type> TypesOf(const TensorSpecs& specs) {
  std::vector<ir::Type> types;
  specs.ForEach([&](const TensorSpec& spec) { types.push_back({spec.dtype, spec.shape}); });
  return types;
}

std::string Describe(const std::vector<ir::Type>& types) {
  std::string text;
  for (const ir::Type& type : types) {
    text += fmt::format("{}{} {}", text.empty() ? "" : " and ", DTypeName(type.dtype),
                        ToString(type.sizes()));
  }
  return text.empty() ? "no array" : text;
}

bool AreKnown(const TensorSpecs& specs) {
  return std::ranges::none_of(specs.Flatten(),
                              [](const TensorSpec& x) { return ir::Contains(x.shape, kNone); });
}

// A program's strings point into its inputs or its weights.
Arrays WithOwnStrings(Arrays outputs) {
  const auto is_text = [](const Array& y) { return y.dtype() == DType::kString; };
  bool has_strings = false;
  outputs.ForEach([&](const Array& y) { has_strings |= is_text(y); });
  if (!has_strings) return outputs;
  return outputs.Map([&](const Array& y) { return is_text(y) ? y.Clone() : y; });
}

}  // namespace

TensorSpecs SpecsOf(const Arrays& arrays) {
  return arrays.Map([](const Array& array) { return TensorSpec{array.shape(), array.dtype()}; });
}

TensorSpecs SpecsOf(const Tensors& tensors) {
  return tensors.Map([](const Tensor& tensor) { return tensor.impl().spec; });
}

TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs,
                             const std::vector<std::string>& names) {
  Trace trace;
  size_t count = 0;
  const Tensors outputs = function(inputs.Map([&](const TensorSpec& spec) {
    const size_t i = count++;
    return trace.AddInput(spec, i < names.size() ? names[i] : fmt::format("x{}", i));
  }));
  return {trace.Finish(outputs.Flatten()),
          inputs,
          SpecsOf(outputs),
          trace.Storages(),
          {},
          trace.Trainable()};
}

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable) {
  return StateOf(variable).storage();
}

std::vector<std::shared_ptr<runtime::Storage>> StoragesOf(const std::vector<Variable>& variables) {
  std::vector<std::shared_ptr<runtime::Storage>> storages;
  std::ranges::transform(variables, std::back_inserter(storages), StorageOf);
  return storages;
}

Compiled::Compiled(TracedFunction traced, const RuntimeOptions& options)
    : runners_(std::make_shared<Runners>(traced, options)),
      inputs_(std::move(traced.inputs)),
      outputs_(std::move(traced.outputs)),
      knows_outputs_(AreKnown(outputs_) && runners_->signature().symbols.given.empty()) {}

std::shared_ptr<const Compiled> Compiled::For(const TensorSpecs& inputs) const {
  const runtime::Signature& signature = runners_->signature();
  const std::optional<std::vector<int64_t>> sizes = runners_->SizesFor(inputs.Flatten());
  if (!sizes) return nullptr;
  auto sized = std::make_shared<Compiled>(*this);
  sized->inputs_ = inputs;
  sized->sizes_ = *sizes;
  const ir::Bindings bindings = signature.symbols.Bind(sizes->data(), sizes->size());
  auto type = signature.outputs.begin();
  sized->outputs_ = outputs_.Map([&](const TensorSpec& spec) {
    return TensorSpec{Specialize(*type++, bindings).shape, spec.dtype};
  });
  sized->knows_outputs_ = AreKnown(sized->outputs_);
  return sized;
}

void Compiled::Detach() { runners_->Detach(); }

int64_t Compiled::bytes() const { return runners_->bytes(sizes_); }

Arrays Compiled::Call(const Arrays& inputs) const {
  if (const TensorSpecs given = SpecsOf(inputs); given.Flatten() != inputs_.Flatten()) {
    if (given.Flatten().size() == inputs_.Flatten().size()) {
      if (const auto sized = For(inputs_.Unflatten(given.Flatten()))) return sized->Call(inputs);
    }
    throw Error(fmt::format("The program was compiled for {}, but got {}.",
                            Describe(runners_->signature().inputs), Describe(TypesOf(given))));
  }
  if (inputs.is_map() && inputs.size() > 1 && inputs.keys() != inputs_.keys()) {
    throw Error(
        "The program was not compiled for a map with these keys. Give the arrays as its inputs "
        "were given.");
  }
  std::vector<const void*> input_data;
  inputs.ForEach([&](const Array& input) { input_data.push_back(input.bytes()); });
  return Compute(input_data);
}

Arrays Compiled::Compute(std::span<const void* const> inputs) const {
  if (!knows_outputs_) return WithOwnStrings(outputs_.Unflatten(runners_->Compute(inputs, sizes_)));
  std::vector<void*> output_data;
  Arrays outputs = outputs_.Map([&](const TensorSpec& spec) {
    Array output = Array::Uninitialized(spec.shape, spec.dtype);
    output_data.push_back(output.bytes());
    return output;
  });
  runners_->Run(inputs, output_data, sizes_);
  return WithOwnStrings(std::move(outputs));
}

void Compiled::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  if (!knows_outputs_) {
    throw Error(
        "Run needs to know the outputs' sizes. Choose the inputs' shapes with For, or if sizes "
        "depend on values call the program on arrays.");
  }
  runners_->Run(inputs, outputs, sizes_);
}

}  // namespace kerf::tensor
