#include "formats/keras/upgrade/serialized.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

namespace kerf::formats {
namespace {

constexpr std::string_view kTensorClass = "__keras_tensor__";

void ForEachLeaf(Config& nest, bool (*is_leaf)(const Config&),
                 const std::function<void(Config&)>& visit) {
  if (is_leaf(nest)) {
    visit(nest);
  } else if (nest.is_list()) {
    for (Config& item : nest.items()) ForEachLeaf(item, is_leaf, visit);
  } else if (nest.is_object()) {
    std::map<std::string_view, Config*> sorted;
    for (auto& [key, item] : nest.members()) sorted[key] = &item;
    for (const auto& [key, item] : sorted) ForEachLeaf(*item, is_leaf, visit);
  }
}

using Call = LayerCall;

// The calls that lead to a Functional's outputs.
class CallGraph {
 public:
  explicit CallGraph(Config& model) : layers_(model.At("layers").items()) {
    for (size_t i = 0; i < layers_.size(); ++i) positions_[NameOf(layers_[i])] = i;
    ForEachEnd(model.At("output_layers"), [&](Config& end) {
      Call call = CallAt(end);
      if (IsFunctional(layers_[call.first]) && call.second > 0) --call.second;
      Visit(call);
    });
    if (Config* attached = model.Find("attached")) {
      ForEachEnd(*attached, [&](Config& end) { Visit(CallAt(end)); });
    }
  }

  const std::vector<Call>& calls() const { return finished_; }

  // The layers furthest from the outputs come first, and among equals the one met first.
  std::vector<size_t> Order() {
    std::map<Call, size_t> call_depths;
    std::vector<size_t> depths(layers_.size());
    for (const Call& call : std::views::reverse(finished_)) {
      size_t& depth = depths[call.first];
      depth = std::max(depth, call_depths[call]);
      for (const Call& source : sources_[call]) {
        call_depths[source] = std::max(call_depths[source], depth + 1);
      }
    }
    std::vector<size_t> order = met_;
    std::ranges::stable_sort(order, std::greater(), [&](size_t layer) { return depths[layer]; });
    return order;
  }

 private:
  Call CallAt(const Config& reference) const {
    const auto found = positions_.find(reference[size_t{0}].As<std::string>());
    if (found == positions_.end()) {
      throw Error(fmt::format("The config refers to the tensor {}, which no layer makes.",
                              reference.ToJson()));
    }
    return {found->second, reference[1].As<size_t>()};
  }

  // Depth first, without recursion, since a chain may be long.
  void Visit(const Call& root) {
    std::vector<std::pair<Call, size_t>> stack;
    const auto enter = [&](const Call& call) {
      if (!sources_.try_emplace(call).second) return;
      if (seen_.insert(call.first).second) met_.push_back(call.first);
      Config* nodes = layers_[call.first].Find("inbound_nodes");
      if (nodes != nullptr && call.second < nodes->size()) {
        ForEachTensor(nodes->At(call.second), [&](Config& tensor) {
          sources_[call].push_back(CallAt(ReferenceOf(tensor)));
        });
      }
      stack.emplace_back(call, 0);
    };
    enter(root);
    while (!stack.empty()) {
      auto& [call, next] = stack.back();
      if (next < sources_[call].size()) {
        enter(sources_[call][next++]);
      } else {
        finished_.push_back(call);
        stack.pop_back();
      }
    }
  }

  Config::List& layers_;
  std::map<std::string, size_t> positions_;
  std::map<Call, std::vector<Call>> sources_;
  std::set<size_t> seen_;
  std::vector<size_t> met_;
  std::vector<Call> finished_;
};

}  // namespace

std::vector<std::string_view> Words(std::string_view words) {
  std::vector<std::string_view> list;
  while (!words.empty()) {
    list.push_back(words.substr(0, words.find(' ')));
    words.remove_prefix(std::min(list.back().size() + 1, words.size()));
  }
  return list;
}

bool IsOneOf(std::string_view word, std::string_view words) {
  return std::ranges::count(Words(words), word) > 0;
}

void RenameKey(Config& object, std::string_view from, std::string_view to) {
  if (object.Has(from)) object.Set(to, object.Take(from));
}

void DropKeys(Config& object, std::string_view keys) {
  for (const std::string_view key : Words(keys)) object.Take(key);
}

Config::List AsList(const Config& value) {
  return value.is_list() ? value.items() : Config::List(1, value);
}

std::string ClassOf(const Config& layer) { return layer.Get<std::string>("class_name"); }

std::string NameOf(const Config& layer) {
  return layer.Get("name", layer["config"].Get("name", ""));
}

std::string WithoutSlashes(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name;
}

Config& OptionsOf(Config& layer) { return layer.At("config"); }

bool IsFunctional(const Config& layer) {
  const Config& options = layer["config"];
  return options["layers"].is_list() && options.Has("input_layers") && options.Has("output_layers");
}

bool IsAuthors(const Config& serialized) {
  const bool is_function = serialized["class_name"] == "function";
  const Config& name = serialized.is_string() ? serialized
                       : is_function          ? serialized["config"]
                                              : serialized["class_name"];
  // A registered name is "Package>Name".
  if (name.is_string() && name.As<std::string>().find('>') != std::string::npos) return true;
  const std::string module = serialized.is_object() ? serialized.Get("module", "") : "";
  if (IsOneOf(module.substr(0, module.find('.')), "keras tf_keras tensorflow")) return false;
  // Up to Keras 3.15 every function is said to be in "builtins", and then a user's in no module.
  return is_function ? serialized.Has("module") && module != "builtins"
                     : serialized["registered_name"].is_string();
}

bool AnyObject(const Config& config, const std::function<bool(const Config&)>& test) {
  if (config.is_list()) {
    return std::ranges::any_of(config.items(), [&](auto& item) { return AnyObject(item, test); });
  }
  return config.is_object() &&
         (test(config) || std::ranges::any_of(config.members(), [&](auto& member) {
            return AnyObject(member.second, test);
          }));
}

void ForEachObject(Config& config, const std::function<void(Config&)>& visit) {
  if (config.is_list()) {
    for (Config& item : config.items()) ForEachObject(item, visit);
  } else if (config.is_object()) {
    for (auto& [key, item] : config.members()) ForEachObject(item, visit);
    visit(config);
  }
}

bool IsReference(const Config& value) {
  return value.is_list() && value.size() >= 3 && value[size_t{0}].is_string() &&
         value[1].is_integer();
}

// Keras wants a shape and a type here, but goes by the reference alone.
Config TensorAt(const Config& reference) {
  const Config::List history = {reference[size_t{0}], reference[1], reference[2]};
  return {
      {"class_name", kTensorClass},
      {"config", {{"shape", Config::List()}, {"dtype", "float32"}, {"keras_history", history}}}};
}

Config FirstOutputOf(const std::string& layer, size_t node) {
  return TensorAt(Config::List{layer, node, 0});
}

bool IsTensor(const Config& value) { return value["class_name"] == kTensorClass; }

const Config& ReferenceOf(const Config& tensor) { return tensor["config"].At("keras_history"); }

void ForEachTensor(Config& node, const std::function<void(Config&)>& visit) {
  ForEachLeaf(node, IsTensor, visit);
}

void ForEachEnd(Config& ends, const std::function<void(Config&)>& visit) {
  ForEachLeaf(ends, IsReference, visit);
}

Config CalledLayer(std::string_view class_name, const std::string& name, Config options,
                   Config::List args) {
  options.Set("name", name);
  const Config node = {{"args", std::move(args)}, {"kwargs", Config::Object()}};
  return {{"module", "keras.layers"},
          {"class_name", class_name},
          {"config", std::move(options)},
          {"name", name},
          {"inbound_nodes", AsList(node)}};
}

Config CalledOperation(std::string_view class_name, const std::string& name, Config options,
                       Config::List args) {
  Config operation = CalledLayer(class_name, name, std::move(options), std::move(args));
  operation.Set("module", kOperationModule);
  return operation;
}

bool IsOperation(const Config& layer) {
  const std::string module = layer.Get("module", "");
  return module == kOperationModule || module.starts_with("keras.src.ops.");
}

std::vector<LayerCall> UsedCalls(Config& model_options) { return CallGraph(model_options).calls(); }

std::vector<size_t> LoadedOrder(Config& model_options) { return CallGraph(model_options).Order(); }

}  // namespace kerf::formats
