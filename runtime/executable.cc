#include "runtime/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "ir/specialize.h"
#include "kerf/base/error.h"

namespace kerf::runtime {
namespace {

absl::Status CheckTypes(std::string_view role, std::span<const Array> arrays,
                        const std::vector<ir::Type>& types) {
  if (arrays.size() != types.size()) {
    return absl::InvalidArgumentError(
        fmt::format("The program takes {} {}s, but got {}.", types.size(), role, arrays.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (const ir::Type given = {arrays[i].dtype(), arrays[i].shape()}; given != types[i]) {
      return absl::InvalidArgumentError(fmt::format("The program's {} {} is {}, but got {}.", role,
                                                    i, ToString(types[i]), ToString(given)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<int64_t> Signature::GivenSizes(const std::vector<Shape>& shapes) const {
  std::vector<int64_t> sizes;
  const ir::Bindings bindings = ir::BindSizes(inputs, shapes);
  for (const ir::Dim& symbol : symbols.given) sizes.push_back(symbol.Substitute(bindings).most());
  return sizes;
}

std::vector<Array> Signature::NewOutputs(std::span<const int64_t> given) const {
  const ir::Bindings bindings = symbols.Bind(given.data(), given.size());
  std::vector<Array> arrays;
  for (const ir::Type& type : outputs)
    arrays.push_back(Array::Uninitialized(Specialize(type, bindings).bounds(), type.dtype));
  return arrays;
}

void Signature::Trim(std::vector<Array>& arrays, std::span<const int64_t> sizes) const {
  const ir::Bindings bindings = symbols.Bind(sizes.data(), sizes.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Shape shape = Specialize(outputs[i], bindings).shape;
    if (shape != arrays[i].shape())
      arrays[i] = Array::Borrow(shape, arrays[i].dtype(), arrays[i].bytes()).Clone();
  }
}

absl::Status Runner::Run(std::span<const void* const> inputs, std::span<void* const> outputs,
                         std::span<const int64_t> given_sizes) {
  const bool have_changed = !std::equal(given_sizes.begin(), given_sizes.end(), sizes_.begin());
  std::fill(std::ranges::copy(given_sizes, sizes_.begin()).out, sizes_.end(), 0);
  return RunAtSizes(inputs, outputs, have_changed);
}

Signature SignatureOf(const ir::Function& function) {
  std::vector<bool> updated(function.value_count());
  for (const ir::Update& update : function.updates()) updated[update.variable.id()] = true;
  Signature signature = {.outputs = ir::TypesOf(function.results()),
                         .symbols = SymbolsOf(function)};
  for (const auto& [value, name, is_variable] : function.parameters()) {
    (is_variable ? signature.variables : signature.inputs).push_back(value.type());
    if (is_variable) signature.updated.push_back(updated[value.id()]);
  }
  return signature;
}

absl::StatusOr<std::unique_ptr<Runner>> Executable::Bind(
    std::vector<std::shared_ptr<Storage>> variables) const {
  std::vector<Array> contents;
  contents.reserve(variables.size());
  for (const auto& variable : variables) contents.push_back(variable->contents());
  if (auto status = CheckTypes("variable", contents, signature_.variables); !status.ok()) {
    return status;
  }
  try {
    return NewRunner(std::move(variables));
  } catch (const Error& error) {
    return absl::ResourceExhaustedError(error.what());
  }
}

absl::StatusOr<std::vector<Array>> Executable::Call(Runner& runner,
                                                    std::span<const Array> inputs) const {
  std::vector<ir::Type> types = signature_.inputs;
  std::vector<int64_t> sizes;
  if (!signature_.symbols.given.empty()) {
    std::vector<Shape> shapes;
    for (const Array& input : inputs) shapes.push_back(input.shape());
    sizes = signature_.GivenSizes(shapes);
    for (size_t i = 0; i < types.size(); ++i) types[i] = {types[i].dtype, shapes[i]};
  }
  if (auto status = CheckTypes("input", inputs, types); !status.ok()) return status;
  std::vector<const void*> input_data;
  input_data.reserve(inputs.size());
  for (const Array& input : inputs) input_data.push_back(input.bytes());
  std::vector<Array> outputs = signature_.NewOutputs(sizes);
  std::vector<void*> output_data;
  for (Array& output : outputs) output_data.push_back(output.bytes());
  if (auto status = runner.Run(input_data, output_data, sizes); !status.ok()) return status;
  signature_.Trim(outputs, runner.sizes());
  return outputs;
}

}  // namespace kerf::runtime
