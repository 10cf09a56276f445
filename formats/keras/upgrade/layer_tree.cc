#include "formats/keras/upgrade/layer_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/limits.h"
#include "formats/snake_case.h"

namespace kerf::formats {
namespace {

void CountWeights(LayerTree& layer) {
  const Config& options = *layer.options;
  const auto is = [&](std::string_view classes) { return IsOneOf(layer.class_name, classes); };
  const auto count = [&](std::string_view key, bool fallback = true) {
    return options.Get(key, fallback) ? 1 : 0;
  };
  if (is("Dense Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose Conv3DTranspose "
         "DepthwiseConv1D DepthwiseConv2D TernaryDense")) {
    layer.learned_count = 1 + count("use_bias");
  } else if (is("SeparableConv1D SeparableConv2D SimpleRNNCell LSTMCell GRUCell ConvLSTMCell")) {
    layer.learned_count = 2 + count("use_bias");
  } else if (is("EinsumDense")) {
    layer.learned_count = options["bias_axes"].is_null() ? 1 : 2;
  } else if (is("Embedding PReLU RMSNormalization LayerScale") || options["rms_scaling"] == true) {
    layer.learned_count = 1;
  } else if (is("BatchNormalization LayerNormalization GroupNormalization")) {
    layer.learned_count = count("scale") + count("center");
    if (is("BatchNormalization")) layer.statistic_count = options.Get("renorm", false) ? 5 : 2;
  } else if (is("Attention AdditiveAttention")) {
    layer.learned_count =
        count("use_scale", is("AdditiveAttention")) + (options["score_mode"] == "concat" ? 1 : 0);
  } else if (is("Normalization") && options["mean"].is_null()) {
    layer.statistic_count = 3;
  } else if (is("STFTSpectrogram")) {
    layer.learned_count = IsOneOf(options.Get("mode", "log"), "real imag") ? 1 : 2;
  } else if (is("SpectralNormalization")) {
    layer.statistic_count = 1;
  }
}

class Describer {
 public:
  LayerTree Describe(Config& layer) {
    if (++count_ > limits::kLayerCalls) {
      throw Error(fmt::format("It has more layers than the limit of {}.", limits::kLayerCalls));
    }
    // A registered class is written as "Package>Class".
    const std::string class_name = ClassOf(layer);
    LayerTree tree =
        Make(class_name.substr(class_name.rfind('>') + 1), NameOf(layer), &OptionsOf(layer), "");
    AddParts(tree);
    if (IsFunctional(layer)) {
      if (tree.parts.size() != tree.options->At("layers").size()) {
        throw Error(
            fmt::format("Some of the layers of \"{}\" lack a class_name or a config.", tree.name));
      }
      tree.loaded_order = LoadedOrder(*tree.options);
    } else {
      tree.loaded_order.resize(tree.parts.size());
      std::iota(tree.loaded_order.begin(), tree.loaded_order.end(), 0);
    }
    if (layer["shared_object_id"].is_integer()) {
      ids_[tree.options] = layer.Get<int64_t>("shared_object_id");
    }
    return tree;
  }

  // A shared layer uses up a number even where it is not stored.
  void Place(LayerTree& tree, const std::string& path) {
    tree.path = path;
    if (const auto id = ids_.find(tree.options); id != ids_.end() && !tree.name.empty()) {
      tree.path = shared_paths_.try_emplace(id->second, path).first->second;
    }
    std::map<std::string, int> counts;
    for (const size_t position : tree.loaded_order) {
      LayerTree& part = tree.parts[position];
      if (part.attribute.empty()) continue;
      std::string group = part.attribute;
      if (part.is_listed) {
        group += '/' + SnakeCase(part.class_name);
        if (const int number = counts[group]++; number > 0) group += fmt::format("_{}", number);
      }
      Place(part, tree.path + group + '/');
    }
  }

 private:
  static LayerTree Make(std::string class_name, std::string name, Config* options,
                        std::string_view attribute) {
    if (class_name == "GroupQueryAttention") class_name = "GroupedQueryAttention";  // Its real one.
    LayerTree tree = {std::move(class_name), std::move(name), options, std::string(attribute)};
    CountWeights(tree);
    return tree;
  }

  LayerTree& AddPart(LayerTree& owner, Config& part, std::string_view attribute) {
    LayerTree& added = owner.parts.emplace_back(Describe(part));
    added.attribute = attribute;
    return added;
  }

  void AddParts(LayerTree& tree) {
    Config& options = *tree.options;
    const auto add_implicit = [&](const std::string& class_name, std::string_view attribute) {
      tree.parts.push_back(Make(class_name, "", &options, attribute));
    };
    if (IsOneOf(tree.class_name, "SimpleRNN LSTM GRU")) {
      add_implicit(tree.class_name + "Cell", "cell");
    } else if (IsOneOf(tree.class_name, "ConvLSTM1D ConvLSTM2D ConvLSTM3D")) {
      add_implicit("ConvLSTMCell", "cell");
    } else if (IsOneOf(tree.class_name, "MultiHeadAttention GroupedQueryAttention")) {
      const char* prefix = tree.class_name == "MultiHeadAttention" ? "" : "_";
      for (const std::string_view role : Words("query key value output")) {
        if (role == "value" && options.Get("use_gate", false)) add_implicit("Dense", "_gate_dense");
        add_implicit("Dense", fmt::format("{}{}_dense", prefix, role));
      }
    } else if (tree.class_name == "Bidirectional") {
      auto& forward = options.At("layer");
      const bool has_backward = !options["backward_layer"].is_null();
      AddPart(tree, forward, "forward_layer");
      AddPart(tree, has_backward ? options.At("backward_layer") : forward, "backward_layer");
      for (const LayerTree& copy : tree.parts) ids_.erase(copy.options);
    } else if (tree.class_name == "FeatureSpace") {
      for (auto& [name, feature] : options.At("features").members())
        AddPart(tree, feature.At("config").At("preprocessor"), "preprocessors").is_listed = true;
    } else if (options.is_object()) {
      for (auto& [key, value] : options.members()) AddExplicitParts(tree, key, value);
    }
  }

  void AddExplicitParts(LayerTree& tree, const std::string& key, Config& value) {
    const auto is_layer = [](const Config& item) {
      return item["class_name"].is_string() && item["config"].is_object();
    };
    if (IsOneOf(key, "layer cell activation") && is_layer(value)) AddPart(tree, value, key);
    if (!IsOneOf(key, "layers cells") || !value.is_list()) return;
    if (!std::ranges::all_of(value.items(), is_layer)) return;
    // An operation has no group, and takes no number.
    for (Config& item : value.items()) {
      AddPart(tree, item, IsOperation(item) ? "" : key).is_listed = true;
    }
  }

  std::map<const Config*, int64_t> ids_;
  std::map<int64_t, std::string> shared_paths_;
  int64_t count_ = 0;  // A Bidirectional has its layer twice, so nesting them multiplies it.
};

}  // namespace

bool LayerTree::HasWeights() const {
  return learned_count + statistic_count > 0 || std::ranges::any_of(parts, &LayerTree::HasWeights);
}

std::string LayerTree::PathOfWeight(size_t index) const {
  return fmt::format("{}vars/{}", path, index);
}

LayerTree DescribeLayers(Config& model) {
  Describer describer;
  LayerTree tree = describer.Describe(model);
  describer.Place(tree, "");
  return tree;
}

void ForEachLayer(const LayerTree& tree, const std::function<void(const LayerTree&)>& visit) {
  visit(tree);
  for (const size_t position : tree.loaded_order) {
    if (!tree.parts[position].attribute.empty()) ForEachLayer(tree.parts[position], visit);
  }
}

LayerGroups GroupsByName(const LayerTree& model) {
  LayerGroups groups;
  ForEachLayer(model, [&](const LayerTree& owner) {
    for (const LayerTree& part : owner.parts) {
      // What stands in for an operation must not be given some layer's weights.
      const std::string group = part.path.empty() ? owner.path + "operation/" : part.path;
      if (part.is_listed) groups.try_emplace({owner.path, part.name}, group);
    }
  });
  return groups;
}

}  // namespace kerf::formats
