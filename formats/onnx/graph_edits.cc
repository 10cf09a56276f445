// Cutting a graph, and dropping what its outputs do not need.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "formats/onnx/onnx_file.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

OnnxPort FindPort(const OnnxGraph& graph, const std::string& name) {
  if (const auto own = std::ranges::find(graph.outputs, name, &OnnxPort::name);
      own != graph.outputs.end())
    return *own;
  const auto gives = [&](const OnnxNode& node) {
    return std::ranges::count(node.outputs, name) > 0;
  };
  if (std::ranges::any_of(graph.nodes, gives)) return {name};
  const auto node = std::ranges::find(graph.nodes, name, &OnnxNode::name);
  if (node != graph.nodes.end() && !node->outputs.empty()) return {node->outputs[0]};
  throw Error(
      fmt::format("It has no value or node {:?} to stop at. `kerf plot` shows its nodes.", name));
}

}  // namespace

void AddReads(const OnnxNode& node, std::set<std::string>& names) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute);
    if (subgraph == nullptr) continue;
    for (const OnnxNode& inner : (*subgraph)->nodes) AddReads(inner, names);
    for (const OnnxPort& output : (*subgraph)->outputs) names.insert(output.name);
  }
}

void RemoveUnused(OnnxGraph& graph) {
  std::set<std::string> needed;
  for (const OnnxPort& output : graph.outputs) needed.insert(output.name);
  std::vector<OnnxNode> kept;
  for (OnnxNode& node : graph.nodes | std::views::reverse) {
    const auto is_needed = [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    };
    if (std::ranges::any_of(node.outputs, is_needed))
      AddReads(kept.emplace_back(std::move(node)), needed);
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  const auto is_unused = [&](const auto& entry) { return !needed.contains(entry.first); };
  std::erase_if(graph.initializers, is_unused);
  std::erase_if(graph.nibbles, is_unused);
}

void CutAt(OnnxGraph& graph, const std::vector<std::string>& outputs) {
  std::vector<OnnxPort> ports;
  for (const std::string& name : outputs) ports.push_back(FindPort(graph, name));
  graph.outputs = ports;
  RemoveUnused(graph);
}

}  // namespace kerf::formats
