#include "inspect/drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "graph/symbolic.h"

namespace kerf::inspect {
namespace {

// Graphviz reads backslashes and HTML's entities in a label.
std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '&') {
      escaped += "&amp;";
    } else if (static_cast<unsigned char>(c) < ' ') {
      escaped += fmt::format("\\\\x{:02x}", c);
    } else {
      escaped.append(c == '"' || c == '\\' ? "\\" : "") += c;
    }
  }
  return escaped;
}

class Drawer {
 public:
  Drawer(Drawing& drawing, bool expand_nested) : drawing_(drawing), expand_nested_(expand_nested) {}

  // The ids of the nodes that a graph begins and ends with.
  struct Ends {
    std::vector<size_t> inputs, outputs;
  };

  Ends Draw(const Network& network, const std::string& scope) {
    std::map<const Node*, std::vector<size_t>> makers;  // Of each of a node's outputs.
    const auto maker = [&](const Tensor& x) {
      const auto* made = graph::Symbolic::Of(x);
      return makers.at(made->node.get())
          .at(made->role == graph::Symbolic::kOutput ? made->index : 0);
    };
    for (const Tensor& input : network.inputs()) {
      const Node& node = *graph::Symbolic::Of(input)->node;
      if (makers.contains(&node)) continue;
      makers[&node].assign(node.output_tensors().Flatten().size(), Add(node, scope));
    }
    for (const Nodes& depth : network.nodes_by_depth() | std::views::reverse) {
      for (const auto& node : depth) {
        if (makers.contains(node.get())) continue;
        const auto [inputs, outputs] = DrawCall(*node, scope);
        const std::vector<Tensor> sources = node->sources();
        for (size_t i = 0; i < sources.size(); ++i) {
          drawing_.arrows.emplace_back(maker(sources[i]), inputs[std::min(i, inputs.size() - 1)]);
        }
        makers[node.get()] = outputs;
      }
    }
    Ends ends;
    std::ranges::transform(network.inputs(), std::back_inserter(ends.inputs), maker);
    std::ranges::transform(network.outputs(), std::back_inserter(ends.outputs), maker);
    return ends;
  }

 private:
  size_t Add(const Node& node, const std::string& scope) {
    const Layer& layer = *node.outbound_layer();
    std::string detail = layer.class_name();
    node.output_tensors().ForEach(
        [&](const Tensor& y) { detail += ' ' + ShapeToString(y.shape()); });
    drawing_.boxes.push_back({scope + '/' + layer.name(), layer.name(), detail});
    return drawing_.boxes.size() - 1;
  }

  Ends DrawCall(const Node& node, const std::string& scope) {
    const Ref<Network> nested = node.outbound_layer().As<Network>();
    if (!expand_nested_ || !nested || !nested->is_graph()) {
      const size_t id = Add(node, scope);
      return {{id}, std::vector(node.output_tensors().Flatten().size(), id)};
    }
    const size_t frame = drawing_.frames.size();
    drawing_.frames.push_back({nested->name(), drawing_.boxes.size(), 0});
    Ends ends = Draw(*nested, scope + '/' + nested->name());
    drawing_.frames[frame].end = drawing_.boxes.size();
    return ends;
  }

  Drawing& drawing_;
  const bool expand_nested_;
};

constexpr char kOpening[] =
    "digraph model {\n"
    "graph [bgcolor=transparent fontname=Helvetica fontsize=11 labeljust=l ranksep=0.25 "
    "style=rounded]\n"
    "node [shape=box style=\"rounded,filled\" fillcolor=white fontname=Helvetica fontsize=11]\n"
    "edge [arrowsize=0.6]\n";

}  // namespace

Drawing::Drawing(const ir::Function& function, const std::string& name) {
  std::map<std::string, size_t> numbers;  // By scope.
  std::set<std::pair<size_t, size_t>> distinct;
  for (const ir::Instruction& op : function.instructions()) {
    const auto [own, is_new] = numbers.emplace(op.scope, boxes.size());
    if (is_new) boxes.push_back({op.scope, op.scope.empty() ? name : op.scope, ""});
    for (const ir::Value x : op.operands) {
      if (x.producer() != nullptr && x.producer()->scope != op.scope &&
          !x.ProducedBy(ir::Op::kConstant))
        distinct.emplace(numbers.at(x.producer()->scope), own->second);
    }
  }
  arrows.assign(distinct.begin(), distinct.end());
}

Drawing::Drawing(const formats::OnnxGraph& graph) {
  std::map<std::string, size_t> makers;
  for (const formats::OnnxPort& input : graph.inputs) {
    makers[input.name] = boxes.size();
    boxes.push_back(
        {input.name, input.name, "Input " + ShapeToString(input.shape.value_or(Shape()))});
  }
  for (const formats::OnnxNode& node : graph.nodes) {
    if (node.op == "Constant") continue;
    std::set<std::string> reads;
    AddReads(node, reads);
    for (const std::string& input : reads) {
      if (!input.empty() && makers.contains(input))
        arrows.emplace_back(makers[input], boxes.size());
    }
    for (const std::string& output : node.outputs) makers[output] = boxes.size();
    boxes.push_back({node.name, node.name, node.op});
  }
}

Drawing::Drawing(const Network& network, bool expand_nested) {
  Drawer(*this, expand_nested).Draw(network, network.name());
}

std::string Drawing::ToDot() const {
  std::string dot = kOpening;
  auto next = frames.begin();
  std::vector<size_t> ends;  // Of the open frames.
  for (size_t i = 0; i < boxes.size(); ++i) {
    for (; next != frames.end() && next->first == i; ++next) {
      dot += fmt::format("subgraph cluster{} {{\nlabel=\"{}\"\n", next - frames.begin(),
                         Escaped(next->title));
      ends.push_back(next->end);
    }
    dot += fmt::format("n{0} [id=n{0} label=\"{1}\\n{2}\"]\n", i, Escaped(boxes[i].title),
                       Escaped(boxes[i].detail));
    for (; !ends.empty() && ends.back() == i + 1; ends.pop_back()) dot += "}\n";
  }
  // They come last, since an edge inside a cluster would draw both its ends into it.
  for (const auto& [from, to] : arrows) dot += fmt::format("n{} -> n{}\n", from, to);
  return dot + "}\n";
}

}  // namespace kerf::inspect
