#include "inspect/drawing.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>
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

std::string Label(const Node& node) {
  const Layer& layer = *node.outbound_layer();
  std::string shapes;
  node.output_tensors().ForEach([&](const Tensor& y) { shapes += ' ' + ShapeToString(y.shape()); });
  return fmt::format("{}\\n{}{}", Escaped(layer.name()), Escaped(layer.class_name()), shapes);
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
          edges += fmt::format("n{} -> n{}\n", maker(sources[i]),
                               inputs[std::min(i, inputs.size() - 1)]);
        }
        makers[node.get()] = outputs;
      }
    }
    Ends ends;
    std::ranges::transform(network.inputs(), std::back_inserter(ends.inputs), maker);
    std::ranges::transform(network.outputs(), std::back_inserter(ends.outputs), maker);
    return ends;
  }

  // They come last, since an edge inside a cluster would draw both its ends into it.
  std::string edges;

 private:
  size_t Add(const Node& node, const std::string& scope) {
    drawing_.dot +=
        fmt::format("n{0} [id=n{0} label=\"{1}\"]\n", drawing_.scopes.size(), Label(node));
    drawing_.scopes.push_back(scope + '/' + node.outbound_layer()->name());
    return drawing_.scopes.size() - 1;
  }

  Ends DrawCall(const Node& node, const std::string& scope) {
    const Ref<Network> nested = node.outbound_layer().As<Network>();
    if (!expand_nested_ || !nested || !nested->is_graph()) {
      const size_t id = Add(node, scope);
      return {{id}, std::vector(node.output_tensors().Flatten().size(), id)};
    }
    drawing_.dot +=
        fmt::format("subgraph cluster{} {{\nlabel=\"{}\"\n", clusters_++, Escaped(nested->name()));
    Ends ends = Draw(*nested, scope + '/' + nested->name());
    drawing_.dot += "}\n";
    return ends;
  }

  Drawing& drawing_;
  const bool expand_nested_;
  int clusters_ = 0;
};

struct Closer {
  void operator()(FILE* file) const { std::fclose(file); }
};

constexpr char kOpening[] =
    "digraph model {\n"
    "graph [bgcolor=transparent fontname=Helvetica fontsize=11 labeljust=l ranksep=0.25 "
    "style=rounded]\n"
    "node [shape=box style=\"rounded,filled\" fillcolor=white fontname=Helvetica fontsize=11]\n"
    "edge [arrowsize=0.6]\n";

}  // namespace

Drawing::Drawing(const ir::Function& function, const std::string& name) : dot(kOpening) {
  // Backwards, so that a scope comes before those that it is within.
  std::map<std::string, size_t, std::greater<>> nodes;
  for (const ir::Instruction& op : function.instructions()) nodes[op.scope];
  for (auto& [scope, id] : nodes) {
    id = scopes.size();
    scopes.push_back(scope);
    dot += fmt::format("n{0} [id=n{0} label=\"{1}\"]\n", id, Escaped(scope.empty() ? name : scope));
  }
  std::set<std::pair<size_t, size_t>> edges;
  for (const ir::Instruction& op : function.instructions()) {
    for (const ir::Value x : op.operands) {
      if (x.producer() != nullptr && x.producer()->scope != op.scope)
        edges.emplace(nodes[x.producer()->scope], nodes[op.scope]);
    }
  }
  for (const auto& [from, to] : edges) dot += fmt::format("n{} -> n{}\n", from, to);
  dot += "}\n";
}

Drawing::Drawing(const formats::OnnxGraph& graph) : dot(kOpening) {
  std::map<std::string, size_t> makers;
  const auto add = [&](const std::string& name, const std::string& kind) {
    dot += fmt::format("n{0} [id=n{0} label=\"{1}\\n{2}\"]\n", scopes.size(), Escaped(name),
                       Escaped(kind));
    scopes.push_back(name);
    return scopes.size() - 1;
  };
  for (const formats::OnnxPort& input : graph.inputs)
    makers[input.name] = add(input.name, "Input " + ShapeToString(input.shape.value_or(Shape())));
  for (const formats::OnnxNode& node : graph.nodes) {
    if (node.op == "Constant") continue;
    const size_t id = add(node.name, node.op);
    for (const std::string& input : node.inputs) {
      if (!input.empty() && makers.contains(input))
        dot += fmt::format("n{} -> n{}\n", makers[input], id);
    }
    for (const std::string& output : node.outputs) makers[output] = id;
  }
  dot += "}\n";
}

Drawing::Drawing(const Network& network, bool expand_nested) : dot(kOpening) {
  Drawer drawer(*this, expand_nested);
  drawer.Draw(network, network.name());
  dot += drawer.edges + "}\n";
}

std::string Drawing::ToSvg() const {
  const std::unique_ptr<FILE, Closer> input(std::tmpfile()), output(std::tmpfile());
  if (!input || !output || std::fputs(dot.c_str(), input.get()) < 0 ||
      std::fflush(input.get()) != 0) {
    throw Error("Cannot write a temporary file for Graphviz. Make room in /tmp.");
  }
  lseek(fileno(input.get()), 0, SEEK_SET);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  std::string program = "dot", format = "-Tsvg";
  const std::array<char*, 3> arguments = {program.data(), format.data(), nullptr};
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    throw Error(
        "Laying the graph out needs Graphviz's `dot` on the PATH. Install graphviz, from your "
        "system's packages or conda-forge.");
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  std::string svg(lseek(fileno(output.get()), 0, SEEK_END), '\0');
  if (status != 0 || pread(fileno(output.get()), svg.data(), svg.size(), 0) != std::ssize(svg) ||
      svg.find("<svg") == std::string::npos) {
    throw Error("Graphviz's `dot` could not lay the graph out. Plot it to a .dot file to see why.");
  }
  return svg;
}

}  // namespace kerf::inspect
