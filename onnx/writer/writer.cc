#include "onnx/writer/writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "onnx/writer/lowering.h"
#include "onnx/writer/translator.h"
#include "runtime/storage.h"

namespace kerf::onnx {
namespace {

// A trace needs a bound for each free size, and an example that the model takes. The largest bound
// at which no tensor is too large serves.
constexpr int64_t kBounds[] = {1 << 20, 1 << 16, 1 << 12, 1 << 9};
constexpr int64_t kExamples[] = {64, 224, 16, 3};

struct Traced {
  tensor::TracedFunction traced;
  std::unique_ptr<ir::Function> function;
};

Traced TraceFor(const tensor::ProgramSource& source, const TensorSpecs& inputs, int64_t example,
                int64_t bound) {
  tensor::InputSizes sizes;
  const TensorSpecs numbers = inputs.Map([&](TensorSpec spec) {
    ir::Sizes own;
    for (int64_t& size : spec.shape) {
      const int64_t most = size < kNone ? UpTo(size) : bound;
      const bool is_batch = own.empty() && source.takes_batches;
      own.push_back(size >= 0  ? size
                    : is_batch ? ir::Dim::Symbol("batch", most)
                               : tensor::SymbolFor(sizes.size(), own.size(), most));
      if (size < 0) size = is_batch ? std::min<int64_t>(2, most) : size == kNone ? example : most;
    }
    sizes.push_back(own);
    return spec;
  });
  Traced lowered;
  lowered.traced = source.TraceWith(numbers, sizes, [&](const tensor::TracedFunction& traced) {
    lowered.function = LowerForOnnx(*traced.function);
  });
  return lowered;
}

Traced Trace(const tensor::ProgramSource& source, const TensorSpecs& inputs) {
  std::optional<Error> first;
  for (const int64_t example : kExamples) {
    for (const int64_t bound : kBounds) {
      try {
        return TraceFor(source, inputs, example, bound);
      } catch (const Error& cause) {
        if (!first || example == kExamples[0]) first = cause;
      }
    }
  }
  throw Error(first->what());
}

void RefuseState(const ir::Function& function) {
  for (const ir::Update& update : function.updates()) {
    if (update.variable.type() == ir::Type{DType::kInt64, {2}}) continue;  // A random state.
    throw Error(
        fmt::format("It keeps {:?} from call to call, and an ONNX model has no state. Make that an "
                    "input and an output.",
                    function.parameters()[function.PositionOf(update.variable)].name));
  }
}

// ONNX has no assertion. Where a comparison of sizes would have gone the other way, this reads past
// an end.
Name Guarded(GraphBuilder& graph, const Name& y, const std::vector<ir::Condition>& conditions) {
  Name guarded = y;
  graph.set_scope("sizes_that_the_model_was_not_written_for");
  for (const auto& [size, is_equation, scope] : conditions) {
    const Name holds =
        graph.Add(is_equation ? "Equal" : "GreaterOrEqual", {graph.Scalar(size), graph.Scalar(0)});
    const Name place = graph.Cast(graph.Add("Not", {holds}), DType::kInt64);
    guarded = graph.Add("Gather", {graph.Add("Unsqueeze", {guarded, graph.List({0})}), place});
  }
  graph.set_scope("");
  return guarded;
}

}  // namespace

Lowered Lower(const tensor::ProgramSource& source, const TensorSpecs& inputs) {
  if (inputs.empty() && source.inputs.empty() && source.takes_batches)
    throw Error(fmt::format("{} has no Input. Call Export, with the inputs' shapes in its options.",
                            source.title));
  const bool has_structure =
      !inputs.empty() && inputs.Flatten().size() == source.inputs.Flatten().size();
  auto [traced, function] =
      Trace(source, inputs.empty()  ? source.inputs
                    : has_structure ? source.inputs.Unflatten(inputs.Flatten())
                                    : inputs);
  RefuseState(*function);
  Lowered lowered = {std::move(function), {},
                     traced.conditions,   source.name,
                     source.input_names,  source.OutputNames(traced.outputs),
                     source.schema};
  for (const auto& variable : traced.variables) lowered.weights.push_back(variable->contents());
  for (size_t i = 0; const ir::Parameter& parameter : traced.function->parameters()) {
    if (parameter.is_variable && i < traced.trainable.size() && !traced.trainable[i++])
      lowered.frozen.insert(parameter.name);
  }
  return lowered;
}

std::string Encode(const Lowered& program) {
  const auto& [function, weights, conditions, title, input_names, output_names, schema, frozen] =
      program;
  formats::OnnxFile file = {title, kUsualOpset};
  if (schema.is_object() && schema.size() > 0) file.schema = schema.ToJson();
  GraphBuilder graph(file, frozen);
  std::vector<Argument> arguments;
  size_t given = 0, stored = 0;
  for (const ir::Parameter& parameter : function->parameters()) {
    if (parameter.is_variable) {
      arguments.push_back({.name = parameter.name, .weight = weights.at(stored++)});
    } else {
      arguments.push_back({graph.AddInput(
          given < input_names.size() ? input_names[given] : fmt::format("x{}", given),
          parameter.value.type())});
      ++given;
    }
  }
  std::vector<Name> outputs = output_names;
  for (Name& name : outputs) name = graph.Reserve(name);
  const std::vector<Name> results = Translator(graph, *function, arguments).Run();
  for (size_t i = 0; i < results.size(); ++i)
    graph.AddOutput(outputs.at(i), Guarded(graph, results[i], conditions),
                    function->results()[i].type());
  file.graph = graph.Finish();
  return EncodeOnnx(file);
}

}  // namespace kerf::onnx
