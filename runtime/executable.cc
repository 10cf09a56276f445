#include "runtime/executable.h"

#include <fmt/format.h>

#include <string_view>
#include <utility>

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

Signature SignatureOf(const ir::Function& function) {
  std::vector<bool> updated(function.value_count());
  for (const ir::Update& update : function.updates()) updated[update.variable.id()] = true;
  Signature signature = {.outputs = ir::TypesOf(function.results())};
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
  if (auto status = CheckTypes("input", inputs, signature_.inputs); !status.ok()) return status;
  std::vector<const void*> input_data;
  input_data.reserve(inputs.size());
  for (const Array& input : inputs) input_data.push_back(input.bytes());
  std::vector<Array> outputs;
  std::vector<void*> output_data;
  for (const ir::Type& type : signature_.outputs) {
    outputs.push_back(Array::Uninitialized(type.shape, type.dtype));
    output_data.push_back(outputs.back().bytes());
  }
  if (auto status = runner.Run(input_data, output_data); !status.ok()) return status;
  return outputs;
}

}  // namespace kerf::runtime
