#include "formats/keras/cut.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {
namespace {

Config::List& LayersOf(Config& graph) { return graph.At("layers").items(); }

Config* FindLayer(Config& graph, const std::string& name) {
  const auto found = std::ranges::find(LayersOf(graph), name, NameOf);
  return found == LayersOf(graph).end() ? nullptr : &*found;
}

Config InputLayer(const std::string& name, const Config& shape, const Config& dtype) {
  return {{"module", "keras.layers"},
          {"class_name", "InputLayer"},
          {"config", {{"batch_shape", shape}, {"dtype", dtype}, {"name", name}}},
          {"name", name},
          {"inbound_nodes", Config::List()}};
}

// A model's outputs count the calls of a nested Functional from 1, and its nodes from 0.
int FirstCallAtEnd(const Config& layer) { return IsFunctional(layer) ? 1 : 0; }

void MakeFunctional(Config& sequential) {
  const Config& options = sequential["config"];
  Config::List layers = options.At("layers").items();
  if (layers.empty() || ClassOf(layers[0]) != "InputLayer") {
    const Config shape =
        options.Get("build_input_shape", sequential["build_config"]["input_shape"]);
    layers.insert(layers.begin(), InputLayer("input", shape, "float32"));
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].Set("name", NameOf(layers[i]));
    if (i == 0) continue;
    Config source = FirstOutputOf(NameOf(layers[i - 1]));
    OptionsOf(source).Set("shape", layers[i]["build_config"]["input_shape"]);
    const Config node = {{"args", Config::List(1, source)}, {"kwargs", Config::Object()}};
    layers[i].Set("inbound_nodes", Config::List(1, node));
  }
  Config graph = {
      {"name", NameOf(sequential)},
      {"trainable", options.Get("trainable", true)},
      {"input_layers", Config::List{NameOf(layers[0]), 0, 0}},
      {"output_layers", Config::List{NameOf(layers.back()), FirstCallAtEnd(layers.back()), 0}}};
  graph.Set("layers", std::move(layers));
  sequential = {{"module", "keras.src.models.functional"},
                {"class_name", "Functional"},
                {"config", std::move(graph)},
                {"compile_config", sequential["compile_config"]}};
}

// Returns the reference to the tensor, as a node would have it.
Config Resolve(Config& graph, const std::string& tensor) {
  const Config* layer = FindLayer(graph, WithoutSlashes(tensor));
  unsigned output = 0;
  if (const size_t colon = tensor.rfind(':'); layer == nullptr && colon != std::string::npos &&
                                              absl::SimpleAtoi(tensor.substr(colon + 1), &output)) {
    layer = FindLayer(graph, WithoutSlashes(tensor.substr(0, colon)));
  }
  if (layer == nullptr) {
    constexpr size_t kMostToList = 40;
    std::string names;
    for (size_t i = 0; i < std::min(LayersOf(graph).size(), kMostToList); ++i) {
      names += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", NameOf(LayersOf(graph)[i]));
    }
    throw Error(fmt::format(
        "The model has no layer \"{}\" to cut at, and a nested model cannot be cut. It has {}{}.",
        tensor, names, LayersOf(graph).size() > kMostToList ? " and more" : ""));
  }
  if (const size_t calls = (*layer)["inbound_nodes"].size(); calls > 1) {
    throw Error(fmt::format(
        "Layer \"{}\" is called {} times, so its output is ambiguous. Cut at one next to it.",
        NameOf(*layer), calls));
  }
  return Config::List{NameOf(*layer), 0, output};
}

// Visits every use of a tensor, with its call counted from 0.
void ForEachUse(Config& graph, const std::function<void(Config& reference)>& visit) {
  for (Config& layer : LayersOf(graph)) {
    if (Config* nodes = layer.Find("inbound_nodes")) {
      ForEachTensor(*nodes, [&](Config& x) { visit(OptionsOf(x).At("keras_history")); });
    }
  }
  if (Config* attached = graph.Find("attached")) ForEachEnd(*attached, visit);
  const auto recount = [&](Config& end, int sign) {
    const Config* layer = FindLayer(graph, end[size_t{0}].As<std::string>());
    if (layer == nullptr) return;
    end.At(1) =
        std::max<int64_t>(int64_t{end[1].As<int>()} + int64_t{sign} * FirstCallAtEnd(*layer), 0);
  };
  ForEachEnd(graph.At("output_layers"), [&](Config& end) {
    recount(end, -1);
    visit(end);
    recount(end, 1);
  });
}

void Redirect(Config& graph, const Config& from, const std::string& input) {
  ForEachUse(graph, [&](Config& reference) {
    if (reference == from) reference = Config::List{input, 0, 0};
  });
}

void SetOutputs(Config& model, Config::List references) {
  Config& graph = OptionsOf(model);
  for (Config& end : references) {
    end.At(1) = FirstCallAtEnd(*FindLayer(graph, end[size_t{0}].As<std::string>()));
  }
  graph.Set("output_layers", references.size() == 1 ? references[0] : references);
  graph.Take("attached");
  model.Take("compile_config");
}

// Drops the calls that no output depends on, and then the layers without any, but for inputs.
void Prune(Config& graph) {
  std::set<std::string> inputs;
  ForEachEnd(graph.At("input_layers"),
             [&](Config& end) { inputs.insert(end[size_t{0}].As<std::string>()); });
  std::map<std::string, std::vector<size_t>> used;
  std::vector<LayerCall> in_order = UsedCalls(graph);
  std::ranges::sort(in_order);
  for (const auto& [position, call] : in_order) {
    used[NameOf(LayersOf(graph)[position])].push_back(call);
  }
  std::erase_if(LayersOf(graph), [&](const Config& layer) {
    return !used.contains(NameOf(layer)) && !inputs.contains(NameOf(layer));
  });
  for (Config& layer : LayersOf(graph)) {
    if (ClassOf(layer) != "InputLayer") {
      Config::List nodes;
      for (const size_t call : used[NameOf(layer)]) nodes.push_back(layer["inbound_nodes"][call]);
      layer.Set("inbound_nodes", std::move(nodes));
    } else if (!inputs.contains(NameOf(layer))) {
      throw Error(fmt::format(
          "After the cut, the outputs still depend on \"{}\". Name it among the inputs too.",
          NameOf(layer)));
    }
  }
  ForEachUse(graph, [&](Config& reference) {
    const std::vector<size_t>& calls = used[reference[size_t{0}].As<std::string>()];
    reference.At(1) = std::ranges::find(calls, reference[1].As<size_t>()) - calls.begin();
  });
}

// {"shape", "dtype"}, or null. Where the layers before the tensor cannot be made, Keras 3 has still
// recorded it in the nodes that use it.
Config Describe(Config model, const Config& reference, const Cut& cut) {
  Config recorded;
  ForEachTensor(OptionsOf(model).At("layers"), [&](Config& tensor) {
    if (ReferenceOf(tensor) == reference) recorded = tensor["config"];
  });
  SetOutputs(model, Config::List(1, reference));
  Prune(OptionsOf(model));
  try {
    return cut.describe_output(model);
  } catch (const Error&) {
    return recorded;
  }
}

Config MakeInput(const Config& whole, const Config& source, const Config& reference,
                 const std::string& tensor, const Cut& cut) {
  const Config& options = source["config"];
  Config spec = ClassOf(source) == "InputLayer"
                    ? Config{{"shape", options["batch_shape"]}, {"dtype", options["dtype"]}}
                    : Describe(whole, reference, cut);
  if (cut.input_shapes.contains(tensor)) spec.Set("shape", cut.input_shapes.at(tensor));
  if (spec["shape"].size() == 0) {
    throw Error(fmt::format("The file does not tell the shape of \"{}\". Give it {}.", tensor,
                            ForInterface(fmt::format("as in --inputs {}=None,20", tensor),
                                         "in `input_shapes`", "in `.input_shapes`")));
  }
  return InputLayer("", spec["shape"], spec.Get("dtype", "float32"));
}

void Rename(Config& layer, const std::string& name) {
  layer.Set("name", name);
  OptionsOf(layer).Set("name", name);
}

// A new input takes its tensor's name once the layer of that name is gone.
void SetInputs(Config& graph, Config whole, const Cut& cut) {
  const auto interim = [](const std::string& tensor) { return WithoutSlashes(tensor) + "_cut"; };
  Config::List ends;
  for (const std::string& tensor : cut.inputs) {
    if (std::ranges::count(cut.inputs, tensor) > 1) {
      throw Error(fmt::format("\"{}\" is named twice among the inputs.", tensor));
    }
    const Config reference = Resolve(OptionsOf(whole), tensor);
    const Config& source = *FindLayer(OptionsOf(whole), reference[size_t{0}].As<std::string>());
    Rename(LayersOf(graph).emplace_back(MakeInput(whole, source, reference, tensor, cut)),
           interim(tensor));
    Redirect(graph, reference, interim(tensor));
    ends.emplace_back(Config::List{interim(tensor), 0, 0});
  }
  graph.Set("input_layers", ends);
  Prune(graph);
  for (size_t i = 0; i < ends.size(); ++i) {
    const std::string name = WithoutSlashes(cut.inputs[i]);
    if (FindLayer(graph, name) != nullptr) continue;
    Redirect(graph, ends[i], name);
    Rename(*FindLayer(graph, interim(name)), name);
    ends[i].At(0) = name;
  }
  graph.Set("input_layers", ends.size() == 1 ? ends[0] : ends);
}

}  // namespace

void CutModel(Config& model, const Cut& cut) {
  for (const auto& [name, shape] : cut.input_shapes) {
    if (std::ranges::count(cut.inputs, name) == 0) {
      throw Error(fmt::format("A shape is given for \"{}\", which is not among the inputs.", name));
    }
  }
  if (ClassOf(model) == "Sequential") MakeFunctional(model);
  if (!IsFunctional(model)) throw Error("Only a Functional or a Sequential model can be cut.");
  const Config whole = model;
  Config::List outputs;
  for (const std::string& tensor : cut.outputs)
    outputs.push_back(Resolve(OptionsOf(model), tensor));
  if (!outputs.empty()) SetOutputs(model, outputs);
  if (cut.inputs.empty()) {
    Prune(OptionsOf(model));
  } else {
    SetInputs(OptionsOf(model), whole, cut);
  }
}

}  // namespace kerf::formats
