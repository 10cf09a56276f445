#include "graph/graph_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "graph/layer_state.h"
#include "graph/operation.h"
#include "kerf/graph/registry.h"

namespace kerf::graph {
namespace {

constexpr std::string_view kTensorClass = "__keras_tensor__";
constexpr std::array<std::string_view, 3> kAttachedKinds = {"loss", "mean", "sum"};

// In a model's outputs, but not in its nodes, Keras counts a nested Functional's calls from 1.
int FirstOutputIndex(const Layer& layer) { return layer.class_name() == "Functional" ? 1 : 0; }

Config NestToConfig(const Tensors& tensors, const std::function<Config(const Tensor&)>& write) {
  if (tensors.is_leaf()) return write(tensors.leaf());
  Config config = tensors.is_map() ? Config(Config::Object()) : Config(Config::List());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors.is_map()) {
      config.Set(tensors.keys()[i], NestToConfig(tensors.at(i), write));
    } else {
      config.Append(NestToConfig(tensors.at(i), write));
    }
  }
  return config;
}

class GraphWriter {
 public:
  explicit GraphWriter(const Topology& topology) : topology_(topology) {}

  Config Reference(const Tensor& tensor, int first_index = 0) const {
    const Symbolic& symbolic = *Symbolic::Of(tensor);
    if (symbolic.role != Symbolic::kOutput) {
      throw LayerError(*ProducerOf(tensor),
                       "has a mask that the graph uses as a tensor, which a file cannot express. "
                       "Compute it with ops, such as NotEqual(ids, 0).");
    }
    return Config::List{ProducerOf(tensor)->name(),
                        first_index + topology_.CallIndexOf(*symbolic.node), symbolic.index};
  }

  Config Ends(const Tensors& tensors) const {
    return NestToConfig(tensors, [&](const Tensor& tensor) {
      return Reference(tensor, FirstOutputIndex(*ProducerOf(tensor)));
    });
  }

  Config Operands(const Tensors& tensors) const {
    return NestToConfig(tensors, [&](const Tensor& tensor) -> Config {
      if (!tensor) return nullptr;
      if (tensor::As<tensor::Constant>(tensor) != nullptr) return ConstantToConfig(tensor);
      return {{"class_name", kTensorClass},
              {"config",
               {{"shape", ShapeToConfig(tensor.shape())},
                {"dtype", DTypeName(tensor.dtype())},
                {"keras_history", Reference(tensor)}}}};
    });
  }

  Config Call(const Node& node) const {
    const CallOptions& options = node.call_options();
    Config kwargs =
        options.arguments.values.is_null() ? Config::Object() : options.arguments.values;
    for (const auto& [name, tensors] : options.arguments.tensors) {
      kwargs.Set(name, Operands(tensors));
    }
    if (!options.mask.empty()) kwargs.Set("mask", Operands(options.mask));
    if (options.training) kwargs.Set("training", *options.training);
    Config inputs = Operands(node.input_tensors());
    Config call = {
        {"args", IsOperation(*node.outbound_layer()) ? inputs : Config(Config::List(1, inputs))},
        {"kwargs", std::move(kwargs)}};
    if (options.training) call.Set("binding_training", true);
    return call;
  }

 private:
  const Topology& topology_;
};

// Calls `visit` with the [layer, call, output] of each tensor in `config`.
void ForEachReference(const Config& config, const std::function<void(const Config&)>& visit) {
  if (config["class_name"] == kTensorClass) {
    visit(config["config"].At("keras_history"));
  } else if (config.is_list()) {
    for (const Config& item : config.items()) ForEachReference(item, visit);
  } else if (config.is_object()) {
    for (const auto& [key, item] : config.members()) ForEachReference(item, visit);
  }
}

bool HoldsTensors(const Config& config) {
  bool found = config["class_name"] == "__numpy__" || config["class_name"] == "__tensor__";
  ForEachReference(config, [&](const Config&) { found = true; });
  return found;
}

// `read_leaf` gives nothing for a list or a map that is to be read further.
Tensors NestFromConfig(const Config& config,
                       const std::function<std::optional<Tensor>(const Config&)>& read_leaf) {
  if (config["class_name"] == "__tuple__") return NestFromConfig(Untupled(config), read_leaf);
  if (std::optional<Tensor> leaf = read_leaf(config)) return *std::move(leaf);
  if (config.is_object()) {
    Tensors map;
    for (const auto& [key, item] : config.members()) map.Set(key, NestFromConfig(item, read_leaf));
    return map;
  }
  std::vector<Tensors> list;
  for (const Config& item : config.items()) list.push_back(NestFromConfig(item, read_leaf));
  return list;
}

// Keras stores the arguments as they were written, as in attention(query=x, value=y).
Config WithInputsFirst(Config call) {
  Config* kwargs = call.Find("kwargs");
  if (call["args"].size() > 0 || kwargs == nullptr) return call;
  for (const char* name : {"inputs", "query", "sequences", "x", "data", "images"}) {
    if (!kwargs->Has(name)) continue;
    call.Set("args", Config::List(1, kwargs->Take(name)));
    break;
  }
  return call;
}

class GraphReader {
 public:
  explicit GraphReader(const Config& layers) {
    std::vector<Entry*> in_order;
    for (const Config& serialized : layers.items()) {
      const Ref<Layer> layer = DeserializeLayer(serialized);
      const std::string name = serialized.Get("name", layer->name());
      const auto [entry, is_new] = entries_.try_emplace(name, layer, &serialized["inbound_nodes"]);
      if (!is_new) throw Error(fmt::format("The config has two layers named \"{}\".", name));
      if (const auto input = layer.As<InputLayer>()) entry->second.outputs = {input->tensor()};
      in_order.push_back(&entry->second);
    }
    for (Entry* entry : in_order) MakeCalls(*entry);
  }

  Tensor Find(const Config& reference, bool is_end = false) {
    Entry& entry = EntryOf(reference);
    const int first = is_end ? FirstOutputIndex(*entry.layer) : 0;
    const size_t call = std::max(reference[1].As<int>(), first) - first;
    const std::vector<Tensor> outputs =
        call < entry.outputs.size() ? entry.outputs[call].Flatten() : std::vector<Tensor>();
    if (reference[2].As<size_t>() >= outputs.size()) ThrowMissing(reference);
    return outputs[reference[2].As<size_t>()];
  }

  Tensors Ends(const Config& config) {
    return NestFromConfig(config, [&](const Config& item) -> std::optional<Tensor> {
      if (!item.is_list() || item.size() == 0 || !item.items()[0].is_string()) return std::nullopt;
      return Find(item, true);
    });
  }

 private:
  struct Entry {
    Entry(Ref<Layer> layer, const Config* calls) : layer(std::move(layer)), calls(calls) {}
    Ref<Layer> layer;
    const Config* calls;
    std::vector<Tensors> outputs;  // Of the calls that have been made.
    bool waiting = false;
  };

  [[noreturn]] static void ThrowMissing(const Config& reference) {
    throw Error(fmt::format("The config refers to the tensor {}, which no layer makes.",
                            reference.ToJson()));
  }

  Entry& EntryOf(const Config& reference) {
    const auto found =
        entries_.find(reference.items().empty() ? "" : reference.items()[0].As<std::string>());
    if (found == entries_.end()) ThrowMissing(reference);
    return found->second;
  }

  // The list is in no order of execution, so each call first makes those that it waits for.
  void MakeCalls(Entry& root) {
    std::vector<std::pair<Entry*, size_t>> wanted = {{&root, root.calls->size()}};
    while (!wanted.empty()) {
      const auto [entry, count] = wanted.back();
      if (entry->outputs.size() >= count) {
        wanted.pop_back();
        continue;
      }
      const Config& call = (*entry->calls)[entry->outputs.size()];
      entry->waiting = false;
      ForEachReference(call, [&](const Config& reference) {
        Entry& source = EntryOf(reference);
        const auto index = reference[1].As<size_t>();
        if (entry->waiting || index < source.outputs.size()) return;
        if (index >= source.calls->size()) ThrowMissing(reference);
        entry->waiting = true;
        if (source.waiting) throw LayerError(*source.layer, "depends on its own output.");
        wanted.emplace_back(&source, index + 1);
      });
      if (!entry->waiting) entry->outputs.push_back(MakeCall(*entry->layer, call));
    }
  }

  Tensors Operands(const Config& config) {
    return NestFromConfig(config, [&](const Config& item) -> std::optional<Tensor> {
      if (item.is_null()) return Tensor();
      if (item["class_name"] == kTensorClass) return Find(item["config"].At("keras_history"));
      if (item.is_list() && HoldsTensors(item)) return std::nullopt;
      if (Tensor constant = ConstantFromConfig(item)) return constant;
      return std::nullopt;
    });
  }

  void AddArgument(const Layer& layer, const std::string& name, const Config& value,
                   CallOptions& options) {
    if (name == "training" || value.is_null()) return;
    if (name == "mask" && !IsOperation(layer)) {
      options.mask = Operands(value);
    } else if (HoldsTensors(value)) {
      options.arguments.tensors[name] = Operands(value);
    } else {
      options.arguments.values.Set(name, value);
    }
  }

  Tensors MakeCall(Layer& layer, const Config& node) {
    const Config call = WithInputsFirst(node);
    if (!call["args"].is_list() || call["args"].size() == 0) {
      throw LayerError(layer, "has a node that is not in Keras 3's form, or that has no inputs.");
    }
    const Config::List& args = call["args"].items();
    auto* operation = dynamic_cast<Operation*>(&layer);
    const size_t count =
        std::min(operation != nullptr ? operation->operand_count() : 1, args.size());
    std::vector<Tensors> inputs;
    inputs.reserve(count);
    for (size_t i = 0; i < count; ++i) inputs.push_back(Operands(args[i]));

    CallOptions options;
    const std::vector<std::string> names = layer.argument_names();
    if (args.size() - count > names.size()) {
      throw LayerError(layer, fmt::format("is called with {} positional arguments, but takes {}.",
                                          args.size(), count + names.size()));
    }
    for (size_t i = count; i < args.size(); ++i) {
      AddArgument(layer, names[i - count], args[i], options);
    }
    if (call["kwargs"].is_object()) {
      for (const auto& [name, value] : call["kwargs"].members()) {
        AddArgument(layer, name, value, options);
      }
    }
    if (operation != nullptr) operation->TakeParameters(options.arguments);
    // A mask that is given as null keeps the declared one from being recorded: see Substitution.
    const bool is_late = call.Get("mask_at_run_time", false) ||
                         (call["kwargs"].Has("mask") && call["kwargs"]["mask"].is_null());
    if (is_late && operation == nullptr && options.mask.empty() && inputs[0].is_leaf() &&
        inputs[0].leaf().mask() && IsBuiltIn(layer) && LayerState::Of(layer).reads_mask) {
      options.mask = Tensor();
    }
    // Up to 3.15, Keras stores a flag that nobody gave, and lets fit and predict override it.
    if (call.Get("binding_training", false)) {
      options.training = call["kwargs"].Get<bool>("training");
    }
    return layer.Apply(operation != nullptr ? Tensors(inputs) : inputs[0], options);
  }

  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace

void WriteGraph(const Topology& topology, Config& config) {
  const GraphWriter writer(topology);
  Config::List layers;
  for (const Ref<Layer>& layer : topology.layers()) {
    Config::List calls;
    for (const auto& node : topology.CallsOf(*layer)) {
      if (!node->sources().empty()) calls.push_back(writer.Call(*node));
    }
    Config& serialized = layers.emplace_back(SerializeLayer(*layer));
    serialized.Set("name", layer->name());
    serialized.Set("inbound_nodes", std::move(calls));
  }
  config.Set("layers", std::move(layers));
  config.Set("input_layers", writer.Ends(topology.inputs()));
  config.Set("output_layers", writer.Ends(topology.outputs()));

  Config attached;
  for (const Effect& effect : topology.attached()) {
    attached.Append({{"kind", kAttachedKinds[effect.kind]},
                     {"name", effect.name},
                     {"tensor", writer.Reference(effect.value)}});
  }
  if (!attached.is_null()) config.Set("attached", std::move(attached));
}

bool IsGraphKey(std::string_view key) {
  return key == "layers" || key == "input_layers" || key == "output_layers" || key == "attached";
}

std::shared_ptr<const Topology> ReadGraph(const Config& config) {
  const tensor::TracePause pause;
  GraphReader reader(config.At("layers"));
  std::vector<Effect> attached;
  for (size_t i = 0; i < config["attached"].size(); ++i) {
    const Config& item = config["attached"][i];
    const auto* kind = std::ranges::find(kAttachedKinds, item.Get<std::string>("kind"));
    if (kind == kAttachedKinds.end()) {
      throw Error(fmt::format("Kerf does not know how to attach {}.", item.ToJson()));
    }
    attached.push_back({static_cast<Effect::Kind>(kind - kAttachedKinds.begin()),
                        reader.Find(item.At("tensor")), item.Get("name", "")});
  }
  return std::make_shared<Topology>(reader.Ends(config.At("input_layers")),
                                    reader.Ends(config.At("output_layers")), std::move(attached));
}

}  // namespace kerf::graph
