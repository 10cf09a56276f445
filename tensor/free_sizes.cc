#include "tensor/free_sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

// Products of a few such bounds still fit an int64.
constexpr int64_t kLeastBound = 4096;

// An op has lost track of a size if it gives an unknown one. Returns the first such, or null.
const ir::Instruction* FindUnknownSize(const ir::Function& function) {
  const auto gives_unknown = [](const ir::Instruction& op) {
    return std::ranges::any_of(op.results, [](ir::Value y) {
      return std::ranges::any_of(y.sizes(), &ir::Dim::is_unknown);
    });
  };
  for (const ir::Instruction& op : function.instructions()) {
    if (AnyWithin(op, gives_unknown)) return &op;
  }
  return nullptr;
}

}  // namespace

FreeTrace TraceWithFreeSizes(const TensorFunction& function, const TensorSpecs& example,
                             const std::vector<std::vector<std::string>>& symbols) {
  FreeTrace result;
  while (true) {
    Trace trace;
    size_t next = 0;
    const Tensors inputs = example.Map([&](const TensorSpec& spec) {
      const size_t input = next++;
      ir::Sizes sizes = ir::ToSizes(spec.shape);
      for (size_t axis = 0; axis < std::min(sizes.size(), symbols.at(input).size()); ++axis) {
        const std::string& name = symbols[input][axis];
        if (name.empty() || result.fixed.contains(name)) continue;
        const int64_t number = trace.example_sizes.emplace(name, spec.shape[axis]).first->second;
        if (number == spec.shape[axis])
          sizes[axis] = ir::Dim::Symbol(name, std::max(number, kLeastBound));
      }
      return trace.Wrap(
          trace.function().AddInput(ir::Type::Of(spec.dtype, sizes), fmt::format("x{}", input)));
    });
    std::string culprit;
    try {
      const Tensors outputs = function(inputs);
      const auto traced = trace.Finish(outputs.Flatten());
      const ir::Instruction* lost =
          trace.example_sizes.empty() ? nullptr : FindUnknownSize(*traced);
      if (lost == nullptr && trace.fixed_sizes.empty()) {
        result.traced = {traced, example, SpecsOf(outputs), trace.Storages()};
        return result;
      }
      if (lost != nullptr) culprit = lost->scope;
    } catch (const Error&) {
      // A number may have met the symbol that it stands for. A true mistake outlasts the symbols.
      if (trace.example_sizes.empty()) throw;
    }
    if (trace.fixed_sizes.empty()) {
      for (const auto& [name, number] : trace.example_sizes) trace.fixed_sizes[name] = culprit;
    }
    result.fixed.merge(trace.fixed_sizes);
  }
}

}  // namespace kerf::tensor
