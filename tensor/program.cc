// Programs from a function and from the IR's text.
#include "kerf/tensor/program.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/specialize.h"
#include "ir/text.h"
#include "runtime/executable.h"
#include "tensor/program_source.h"
#include "tensor/recorded.h"

namespace kerf {
namespace tensor {

namespace {

class FunctionSource final : public ProgramSource {
 public:
  FunctionSource(TensorFunction function, const std::vector<Program::Input>& declared)
      : function_(WithSourceLines(std::move(function))) {
    name = "function";
    title = "The function";
    std::vector<TensorSpec> specs;
    for (const Program::Input& input : declared) {
      if (std::ranges::count(input_names, input.name) > 0)
        throw Error(
            fmt::format("Two inputs are named \"{}\". Give each its own name.", input.name));
      input_names.push_back(input.name);
      specs.push_back({input.shape, input.dtype});
    }
    inputs = specs;
  }

  TracedFunction TracePrediction(const TensorSpecs& x) const override {
    TracedFunction traced = TraceFunction(function_, WithOwnTypes(x), input_names);
    const size_t count = traced.function->results().size();
    if (output_names.empty() || output_names.size() == count) return traced;
    throw Error(fmt::format("The function returns {} tensors, but has names for {}.", count,
                            output_names.size()));
  }

  TensorFunction Prediction() const override { return function_; }

 private:
  TensorFunction function_;
};

// Kernels were chosen for one machine, and offsets in a file are not to be trusted with memory.
bool IsPlanned(const ir::Instruction& op) {
  return op.op == ir::Op::kFusion || op.op == ir::Op::kPrepare || op.op == ir::Op::kReorder ||
         op.schedule.tasks > 0 || op.schedule.scratch != 0 || !op.schedule.offsets.empty();
}

std::vector<TensorSpec> SpecsOf(const std::vector<ir::Type>& types) {
  std::vector<TensorSpec> specs;
  for (const ir::Type& type : types) specs.push_back({type.shape, type.dtype});
  return specs;
}

class TextSource final : public ProgramSource {
 public:
  explicit TextSource(const std::string& text) {
    name = "ir";
    title = "The IR";
    std::vector<Array> values;
    function_ = runtime::Checked(ir::Parse(text, &values));
    const runtime::Signature signature = runtime::SignatureOf(*function_);
    if (values.size() != signature.variables.size()) {
      throw Error(
          "Its variables have no values. Print it with its constants, as `kerf ir --constants` "
          "does.");
    }
    for (const Array& value : values)
      variables_.push_back(std::make_shared<runtime::Storage>(value));
    inputs = SpecsOf(signature.inputs);
    for (const ir::Parameter& parameter : function_->parameters()) {
      if (!parameter.is_variable) input_names.push_back(parameter.name);
    }
    is_planned = std::ranges::any_of(function_->instructions(), [](const ir::Instruction& op) {
      return AnyWithin(op, IsPlanned);
    });
  }

  TracedFunction TracePrediction(const TensorSpecs& x) const override {
    const std::vector<TensorSpec> specs = WithOwnTypes(x);
    std::vector<Shape> shapes;
    for (const TensorSpec& spec : specs) shapes.push_back(spec.shape);
    const std::shared_ptr<const ir::Function> function = ir::SpecializeFor(*function_, shapes);
    return {function, specs, SpecsOf(TypesOf(function->results())), variables_};
  }

 private:
  std::unique_ptr<ir::Function> function_;
  std::vector<std::shared_ptr<runtime::Storage>> variables_;
};

}  // namespace
}  // namespace tensor

Program::Program(TensorFunction function, const std::vector<Input>& inputs,
                 std::vector<std::string> output_names, const RuntimeOptions& options) {
  const auto source = std::make_shared<tensor::FunctionSource>(std::move(function), inputs);
  source->output_names = std::move(output_names);
  source->options = options;
  source_ = source;
}

Program Program::FromText(const std::string& text, const RuntimeOptions& options) {
  const auto source = std::make_shared<tensor::TextSource>(text);
  source->options = source->is_planned ? RuntimeOptions{Backend::kReference} : options;
  return Program(source);
}

const TensorSpecs& Program::inputs() const { return source_->inputs; }
const std::vector<std::string>& Program::input_names() const { return source_->input_names; }

}  // namespace kerf
