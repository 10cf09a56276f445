#include "kerf/inspect/layers.h"

#include <fmt/format.h>

#include <map>

#include "formats/file.h"
#include "graph/symbolic.h"
#include "inspect/drawing.h"
#include "training/imported_model.h"

namespace kerf::inspect {

void Plot(const Network& network, const std::string& path, const PlotOptions& options) {
  if (!path.ends_with(".dot") && !path.ends_with(".svg")) {
    throw Error(
        fmt::format("\"{}\" must end in \".dot\" or \".svg\", which says what to write.", path));
  }
  const auto* imported = training::ImportedModel::Of(network);
  const Drawing drawing = imported != nullptr ? Drawing(imported->onnx().file().graph)
                                              : Drawing(network, options.expand_nested);
  formats::ReplaceFile(path, path.ends_with(".dot") ? drawing.ToDot() : drawing.ToSvg());
}

Ref<Model> Activations(const Network& network) {
  std::map<uint64_t, const Node*> nodes;  // In the order of the calls.
  for (const Nodes& depth : network.nodes_by_depth()) {
    for (const auto& node : depth) nodes[node->id()] = node.get();
  }
  for (const Tensor& input : network.inputs()) nodes.erase(graph::Symbolic::Of(input)->node->id());
  Tensors outputs;
  std::map<std::string, int> calls;
  for (const auto& [id, node] : nodes) {
    std::string name = node->outbound_layer()->name();
    if (const int earlier = calls[name]++; earlier > 0) name += fmt::format("#{}", earlier);
    for (int i = 0; const Tensor& y : node->output_tensors().Flatten()) {
      outputs.Set(i == 0 ? name : fmt::format("{}:{}", name, i), y);
      ++i;
    }
  }
  Ref<Model> model = Make<Model>(network.input(), outputs, LayerOptions{.name = network.name()});
  model->set_runtime_options(network.runtime_options());
  return model;
}

}  // namespace kerf::inspect
