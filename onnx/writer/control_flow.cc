// Regions as the graphs of Scan, Loop and If. What does not change in a region it reads from
// outside.
#include "ir/control_flow.h"

#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using ir::Instruction, ir::Op, ir::Value;

// The region's first `given` parameters become inputs of its graph. Returns its results.
Names Translate(Translator& to, GraphBuilder& graph, const Instruction& op,
                const ir::Function& region, size_t given) {
  std::vector<Argument> arguments;
  for (const ir::Parameter& parameter : region.parameters()) {
    const size_t i = arguments.size();
    arguments.push_back(i < given ? Argument{graph.AddInput("argument", parameter.value.type())}
                                  : Argument{.outer = op.operands[i]});
  }
  Names results = Translator(graph, region, arguments, &to).Run();
  graph.set_scope(op.scope);
  return results;
}

formats::OnnxAttribute Finish(GraphBuilder& graph, const Names& results,
                              const std::vector<Value>& like) {
  for (size_t i = 0; i < results.size(); ++i)
    graph.AddOutput(graph.Reserve("result"), results[i], like[i].type());
  return std::make_shared<const formats::OnnxGraph>(graph.Finish());
}

Names Operands(Translator& to, const Instruction& op, size_t count) {
  Names names;
  while (names.size() < count) names.push_back(to.Plain(op.operands[names.size()]));
  return names;
}

Helds AsHeld(const Names& names) {
  Helds held;
  for (const Name& name : names) held.push_back({name});
  return held;
}

Helds Scan(Translator& to, const Instruction& op) {
  const auto& [carries, length, backwards] = op.as<ir::Recurrence>();
  const auto given = std::ranges::count(op.body().parameters(), false, &ir::Parameter::is_variable);
  Names inputs = Operands(to, op, given);
  GraphBuilder body = to.graph.Nested();
  const Names results = Translate(to, body, op, op.body(), given);
  if (given == carries) {  // ONNX takes the length from a sequence.
    inputs.push_back(to.graph.Range(length));
    body.AddInput("step", {DType::kInt64});
  }
  const int64_t sequences = std::ssize(inputs) - carries, outputs = std::ssize(results) - carries;
  formats::OnnxAttributes attributes = {{"body", Finish(body, results, op.body().results())},
                                        {"num_scan_inputs", sequences}};
  if (backwards) attributes["scan_input_directions"] = Shape(sequences, 1);
  if (backwards && outputs > 0) attributes["scan_output_directions"] = Shape(outputs, 1);
  return AsHeld(to.graph.Add(results.size(), "Scan", inputs, attributes));
}

// The condition is both ONNX's and the first carry.
Helds While(Translator& to, const Instruction& op) {
  const auto [carries, most_trips] = op.as<ir::Repetition>();
  const Names initial = Operands(to, op, carries);
  GraphBuilder body = to.graph.Nested();
  body.AddInput("trip", {DType::kInt64});
  body.AddInput("condition", {DType::kBool});
  const Names results = Translate(to, body, op, op.body(), carries);
  const std::vector<Value>& like = op.body().results();
  return AsHeld(to.graph.Add(
      carries, "Loop",
      ir::Join({most_trips > 0 ? to.graph.Scalar(most_trips) : "", initial[0]}, initial),
      {{"body", Finish(body, ir::Join({results[0]}, results), ir::Join({like[0]}, like))}}));
}

Helds If(Translator& to, const Instruction& op) {
  formats::OnnxAttributes branches;
  for (const char* name : {"then_branch", "else_branch"}) {
    const ir::Function& region = *op.regions[branches.size()];
    GraphBuilder graph = to.graph.Nested();
    branches.emplace(name, Finish(graph, Translate(to, graph, op, region, 0), region.results()));
  }
  return AsHeld(to.graph.Add(op.results.size(), "If", {to.Plain(op.operands[0])}, branches));
}

constexpr Rule kRules[] = {{Op::kScan, Scan}, {Op::kWhile, While}, {Op::kIf, If}};

}  // namespace

std::span<const Rule> ControlFlowRules() { return kRules; }

}  // namespace kerf::onnx
