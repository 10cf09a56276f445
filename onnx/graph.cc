#include "onnx/graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/limits.h"
#include "kerf/tensor/name_scope.h"
#include "tensor/bit_fields.h"

namespace kerf::onnx {
namespace {

using formats::OnnxFile, formats::OnnxFunction, formats::OnnxGraph, formats::OnnxNode;
using Subgraph = std::shared_ptr<const OnnxGraph>;

constexpr int64_t kOldestOpset = 7, kNewestOpset = 29;

const OnnxFunction* FunctionFor(const OnnxFile& file, const OnnxNode& node) {
  const auto found = file.functions.find(node.op);
  return found != file.functions.end() ? &found->second : nullptr;
}

// Tools give a model the oldest opset that has its operators.
bool IsUnchangedSinceOpset1(const std::string& op) {
  return op == "Not" || op.starts_with("Global");
}

// Walks the nodes as a trace would, with each function spelled out at each call.
class Checker {
 public:
  explicit Checker(const OnnxFile& file) : file_(file) {}

  void Check() && {
    Walk(file_.graph, file_.opset, {});
    std::vector<std::string> list;
    for (const auto& [op, node] : lacking_)
      list.push_back(fmt::format("{:?} (in the node {:?})", op, node));
    if (list.empty()) return;
    throw Error(fmt::format(
        "It has operators that Kerf does not implement: {}. Export the model without them.",
        fmt::join(list, ", ")));
  }

 private:
  using Names = std::set<std::string_view>;

  void Walk(const OnnxGraph& graph, int64_t opset, std::vector<const Names*> in_sight) {
    limits::CheckCount("graphs and functions inside one another", ++depth_, limits::kRegionNesting);
    Names own = {""};
    in_sight.push_back(&own);
    for (const formats::OnnxPort& input : graph.inputs) own.insert(input.name);
    for (const auto& [name, value] : graph.initializers) own.insert(name);
    for (const auto& [name, nibbles] : graph.nibbles) nibbles_.insert(name);
    const auto require_defined = [&](const std::string& name, const std::string& reader,
                                     bool takes_nibbles = false) {
      // They are traced as bytes, which would saturate and wrap elsewhere.
      if (nibbles_.contains(name) && !takes_nibbles) {
        throw Error(fmt::format(
            "{} needs {:?}, and Kerf has no tensors of the type INT4 or UINT4 but to dequantize.",
            reader, name));
      }
      if (std::ranges::any_of(in_sight, [&](const Names* names) { return names->contains(name); }))
        return;
      throw Error(fmt::format(
          "{} needs {:?}, which nothing before it gives. The graph is cyclic, unsorted or damaged.",
          reader, name));
    };
    for (const OnnxNode& node : graph.nodes) {
      limits::CheckCount("nodes, with its functions spelled out", ++count_, limits::kLayerCalls);
      for (const std::string& input : node.inputs)
        require_defined(input, fmt::format("The node {:?}", node.name),
                        node.op == "DequantizeLinear");
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<Subgraph>(&attribute))
          Walk(**subgraph, opset, in_sight);
      }
      CheckOperator(node, opset);
      own.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const formats::OnnxPort& output : graph.outputs) require_defined(output.name, "An output");
    --depth_;
  }

  void CheckOperator(const OnnxNode& node, int64_t opset) {
    if (const OnnxFunction* function = FunctionFor(file_, node))
      return Walk(function->body, function->opset, {});
    if (FindOperator(node.op) == nullptr) {
      lacking_.emplace(node.op, node.name);
    } else if (node.op.find('.') == std::string::npos &&
               (opset > kNewestOpset ||
                (opset < kOldestOpset && !IsUnchangedSinceOpset1(node.op)))) {
      throw Error(
          fmt::format("It has the opset {}, and Kerf implements {} to {}. Convert it with "
                      "onnx.version_converter.",
                      opset, kOldestOpset, kNewestOpset));
    }
  }

  const OnnxFile& file_;
  std::map<std::string, std::string> lacking_;  // The first node of each.
  int64_t count_ = 0, depth_ = 0;
  Names nibbles_;
};

// The values of one graph, or of one call of a function.
class Scope {
 public:
  struct Context {
    const OnnxFile& file;
    KnownValues& known;
    int64_t opset;
    const formats::OnnxAttributes& arguments;  // Of the function that it is in.
  };

  Scope(const Context& context, const Scope* outer, std::map<std::string, Tensors> values = {})
      : context_(context), outer_(outer), values_(std::move(values)) {}

  TensorList Call(const OnnxGraph& graph, const Tensors& arguments) && {
    Require(arguments.size() <= graph.inputs.size(), "Its graph has too few inputs.");
    for (size_t i = 0; i < graph.inputs.size(); ++i)
      values_[graph.inputs[i].name] = i < arguments.size() ? arguments.at(i) : Tensors(Tensor());
    for (const auto& [name, value] : graph.initializers) values_.emplace(name, Tensor(value));
    return Trace(graph);
  }

  TensorList Trace(const OnnxGraph& graph) {
    for (const auto& [name, nibbles] : graph.nibbles) {
      const auto& [shape, are_signed] = nibbles;
      values_[name] = Reshape(
          tensor::BitFields(values_.at(name).leaf(), 4, ElementCount(shape), are_signed), shape);
    }
    for (const OnnxNode& node : graph.nodes) {
      const auto blame = [&](const Error& cause) {
        return fmt::format("Node {:?} ({}): {}", node.name, node.op, cause.what());
      };
      try {
        TraceNode(node);
      } catch (const ValuesNeeded& need) {
        throw ValuesNeeded(blame(need), need.inputs);
      } catch (const Error& cause) {
        throw Error(blame(cause));
      }
    }
    TensorList outputs;
    for (const formats::OnnxPort& output : graph.outputs) {
      const Tensors value = Find(output.name);
      Require(
          value.is_leaf() && value.leaf(),
          fmt::format(
              "The output {:?} has no value, or is a sequence, which Kerf keeps within one graph.",
              output.name));
      outputs.push_back(value.leaf());
    }
    return outputs;
  }

 private:
  Tensors Find(const std::string& name) const {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    return outer_ != nullptr ? outer_->Find(name) : Tensors(Tensor());
  }

  formats::OnnxAttributes AttributesOf(const OnnxNode& node) const {
    formats::OnnxAttributes resolved;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* reference = std::get_if<formats::OnnxReference>(&attribute);
      if (reference == nullptr) {
        resolved.emplace(name, attribute);
      } else if (const auto given = context_.arguments.find(reference->name);
                 given != context_.arguments.end()) {
        // It would see the wrong values, and could call itself.
        Require(!std::holds_alternative<Subgraph>(given->second),
                "Kerf passes no graph to a function.");
        resolved.emplace(name, given->second);
      }
    }
    return resolved;
  }

  void TraceNode(const OnnxNode& node) {
    const NameScope scope(node.name.substr(node.name.starts_with('/') ? 1 : 0));
    std::vector<Tensors> inputs;
    Tensors results;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? Tensors(Tensor()) : Find(name));
    formats::OnnxAttributes attributes = AttributesOf(node);
    if (const OnnxFunction* function = FunctionFor(context_.file, node)) {
      attributes.insert(function->defaults.begin(), function->defaults.end());
      results = Scope({context_.file, context_.known, function->opset, attributes}, nullptr)
                    .Call(function->body, inputs);
    } else {
      Node traced(inputs, attributes, node.outputs, context_.opset, context_.known,
                  [this](const OnnxGraph& graph, const TensorList& arguments) {
                    return Scope(context_, this).Call(graph, arguments);
                  });
      results = FindOperator(node.op)->trace(traced);
      traced.RefuseUnread();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size() || (results.at(i).is_leaf() && !results[i]))
        throw Error(fmt::format("Kerf does not implement its output {}.", i));
      values_[node.outputs[i]] =
          results.at(i).Map([&](const Tensor& y) { return context_.known.Folded(y); });
    }
  }

  const Context context_;
  const Scope* const outer_;
  std::map<std::string, Tensors> values_;  // A list is a sequence.
};

}  // namespace

void CheckGraph(const OnnxFile& file) { Checker(file).Check(); }

TensorList TraceGraph(const OnnxFile& file, const std::map<std::string, Tensor>& given,
                      KnownValues known) {
  const formats::OnnxAttributes none;
  return Scope({file, known, file.opset, none}, nullptr, {given.begin(), given.end()})
      .Trace(file.graph);
}

}  // namespace kerf::onnx
