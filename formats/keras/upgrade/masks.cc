#include "formats/keras/upgrade/masks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

namespace kerf::formats {
namespace {

constexpr std::string_view kPassingClasses =
    "Activation ActivityRegularization AdditiveAttention AlphaDropout Attention BatchNormalization "
    "Dense Dropout ELU GaussianDropout GaussianNoise GroupNormalization LayerNormalization "
    "LeakyReLU MultiHeadAttention PReLU ReLU Softmax SpatialDropout1D SpatialDropout2D "
    "SpatialDropout3D TimeDistributed UnitNormalization";
// These pass a mask on in Keras 3 only.
constexpr std::string_view kDroppingClasses = "Identity Normalization Rescaling";

// For each flattened input or output of a model, whether it may have a mask.
using Masked = std::vector<bool>;

Masked Restate(Config& model, const Masked& inputs);

bool IsModel(const Config& layer) { return IsFunctional(layer) || ClassOf(layer) == "Sequential"; }

bool IsSource(const Config& layer) {
  return layer["class_name"] == "Masking" || layer["config"]["mask_zero"] == true;
}

// Null unless the layer is recurrent.
const Config& ReturnsSequences(const Config& layer) {
  const bool wraps = layer["class_name"] == "Bidirectional";
  return (wraps ? layer["config"]["layer"] : layer)["config"]["return_sequences"];
}

bool PassesMask(const Config& layer) {
  return IsOneOf(ClassOf(layer), kPassingClasses) || ReturnsSequences(layer) == true;
}

// What stands in for such a layer decides whether it passes a mask on.
bool IsUnknown(const Config& layer) { return ClassOf(layer) == "Lambda" || IsAuthors(layer); }

// The layer inside a TimeDistributed, or null.
const Config& Distributed(const Config& layer) {
  static const Config kNothing;
  return layer["class_name"] == "TimeDistributed" ? layer["config"]["layer"] : kNothing;
}

bool ReducesInnerSteps(const Config& layer) {
  return ReturnsSequences(Distributed(layer)) == false ||
         Distributed(layer)["class_name"] == "GlobalAveragePooling1D";
}

class GraphMasks {
 public:
  explicit GraphMasks(Config& options) : options_(options), layers_(options.At("layers").items()) {
    for (const Config& layer : layers_) names_.insert(NameOf(layer));
  }

  Masked Run(const Masked& inputs) {
    size_t next = 0;
    ForEachEnd(options_.At("input_layers"), [&](Config& end) {
      if (next < inputs.size() && inputs[next++]) masks_[KeyOf(end)] = CarriedBy(TensorAt(end));
    });
    for (const auto& [position, call] : UsedCalls(options_)) {
      Config& layer = layers_[position];
      if (call >= layer["inbound_nodes"].size()) continue;
      Config& node = layer.At("inbound_nodes").At(call);
      ForEachTensor(node, [&](Config& tensor) { Redirect(OptionsOf(tensor).At("keras_history")); });
      if (!IsOperation(layer)) Visit(layer, node, call);
    }
    const Masked outputs = RedirectOutputs();
    layers_.insert(layers_.end(), added_.begin(), added_.end());
    for (const auto& [first, second] : swaps_) SwapNames(first, second);
    return outputs;
  }

 private:
  // Adds the operations that compute it, once they are wanted. Equal pointers are the same mask.
  struct LazyMask {
    std::function<Config()> make;
    Config tensor{};
  };
  using Mask = std::shared_ptr<LazyMask>;

  struct NestedModel {
    Config original;
    Masked inputs{}, outputs{};
  };

  static std::string KeyOf(const Config& reference) { return reference.ToJson(); }
  static Mask Lazily(std::function<Config()> make) {
    return std::make_shared<LazyMask>(LazyMask{std::move(make)});
  }
  static Mask Known(const Config& tensor) {
    return std::make_shared<LazyMask>(LazyMask{nullptr, tensor});
  }
  static Config TensorOf(const Mask& mask) {
    if (mask->tensor.is_null()) mask->tensor = mask->make();
    return mask->tensor;
  }

  Mask MaskOf(const Config& tensor) {
    return IsTensor(tensor) ? masks_[KeyOf(ReferenceOf(tensor))] : nullptr;
  }

  std::string FreshName(std::string_view stem) {
    std::string name(stem);
    for (int n = 1; !names_.insert(name).second; ++n) name = fmt::format("{}_{}", stem, n);
    return name;
  }
  Config AddLayer(std::string_view class_name, Config options, const Config& input) {
    added_.push_back(CalledLayer(class_name, FreshName("masking_step"), std::move(options),
                                 Config::List(1, input)));
    return FirstOutputOf(NameOf(added_.back()));
  }
  Config AddOperation(std::string_view class_name, Config::List operands, Config options = {}) {
    added_.push_back(CalledOperation(class_name, FreshName("masking_op"), std::move(options),
                                     std::move(operands)));
    return FirstOutputOf(NameOf(added_.back()));
  }
  Config AnyOfLastAxis(const Config& flags) {
    return AddOperation("Any", Config::List(1, flags), {{"axis", -1}});
  }
  Config WithoutMask(const Config& x) { return MaskOf(x) ? AddOperation("Multiply", {x, 1}) : x; }

  // Whatever mask `x` turns out to have. Keras 3's Multiply gives zeros at masked steps.
  Mask CarriedBy(const Config& x) {
    return Lazily([=, this] {
      const Config ones = AddLayer("Rescaling", {{"scale", 0.0}, {"offset", 1.0}}, x);
      const Config flags = AddLayer("Multiply", {}, Config::List{ones, ones});
      return AnyOfLastAxis(AddOperation("NotEqual", {flags, 0}));
    });
  }

  Mask MadeBy(const Config& source, const Config& x) {
    const Config value = source["config"]["mask_value"];
    Mask& mask = made_[KeyOf(ReferenceOf(x)) + value.ToJson()];
    if (mask) return mask;
    return mask = Lazily([=, this] {
             const Config flags =
                 AddOperation("NotEqual", {x, value.is_null() ? Config(0) : value});
             return value.is_null() ? flags : AnyOfLastAxis(flags);
           });
  }

  // Later calls take `y` from a model that does nothing but put its argument `mask` on it.
  void Impose(const Mask& mask, const Config& y, const Config& dtype) {
    const Config flags = TensorOf(mask);
    const Config identity = {
        {"module", "keras.layers"}, {"class_name", "Identity"}, {"config", {{"dtype", dtype}}}};
    const Config masked =
        AddLayer("Sequential", {{"dtype", dtype}, {"layers", Config::List(1, identity)}}, y);
    added_.back().Set("module", "keras");
    added_.back().At("inbound_nodes").At(0).At("kwargs").Set("mask", flags);
    redirections_[KeyOf(ReferenceOf(y))] = ReferenceOf(masked);
    masks_[KeyOf(ReferenceOf(masked))] = mask;
  }

  void Redirect(Config& reference) const {
    const auto found = redirections_.find(KeyOf(reference));
    if (found != redirections_.end()) reference = found->second;
  }

  void Visit(Config& layer, Config& node, size_t call) {
    if (node["args"].size() == 0) return;
    Config& x = node.At("args").At(0);
    const Config y = FirstOutputOf(NameOf(layer), call);
    const std::string class_name = ClassOf(layer);
    const Config& dtype = layer["config"]["dtype"];
    if (IsModel(layer)) return VisitModel(layer, x, call);
    if (IsOneOf(class_name, "Add Average Concatenate Maximum Minimum Multiply Subtract")) {
      return VisitMerge(layer, x, y);
    }

    Mask mask = MaskOf(x.is_list() && x.size() > 0 ? x[size_t{0}] : x);
    if (const Config given = node["kwargs"]["mask"]; IsTensor(given)) {
      mask = Known(given);
    } else if (mask && !node["kwargs"]["initial_state"].is_null()) {
      node.At("kwargs").Set("mask", TensorOf(mask));
    }
    if (class_name == "MultiHeadAttention") VisitAttention(layer, node);
    if (IsOneOf(class_name, kDroppingClasses)) x = WithoutMask(x);
    if (Distributed(layer).is_object() && IsModel(Distributed(layer))) {
      VisitNested(OptionsOf(layer).At("layer"), {false});
    }

    if (IsSource(Distributed(layer))) return Impose(MadeBy(Distributed(layer), x), y, dtype);
    if (mask && ReducesInnerSteps(layer)) {
      return Impose(Lazily([=, this] { return AnyOfLastAxis(TensorOf(mask)); }), y, dtype);
    }
    Mask& result = masks_[KeyOf(ReferenceOf(y))];
    if (IsSource(layer)) {
      result = MadeBy(layer, x);
    } else if (mask && IsUnknown(layer)) {
      result = CarriedBy(y);
    } else if (PassesMask(layer)) {
      result = mask;
    }
    if (class_name == "Bidirectional" && layer["config"].Has("merge_mode") &&
        layer["config"]["merge_mode"].is_null()) {
      masks_[KeyOf(Config::List{NameOf(layer), call, 1})] = result;
    }
  }

  void VisitMerge(const Config& layer, Config& terms, const Config& y) {
    if (!terms.is_list()) return;
    std::vector<Mask> distinct;
    bool all_are_masked = true;
    for (const Config& term : terms.items()) {
      const Mask mask = MaskOf(term);
      all_are_masked &= mask != nullptr;
      if (mask && std::ranges::count(distinct, mask) == 0) distinct.push_back(mask);
    }
    if (distinct.empty()) return;
    Mask& result = masks_[KeyOf(ReferenceOf(y))];
    if (const Config& axis = layer["config"]["axis"]; axis == 1 || axis == -2) {
      result = CarriedBy(y);  // Both versions join the masks along time.
      return;
    }
    if (IsOneOf(ClassOf(layer), "Maximum Minimum Multiply")) {
      for (Config& term : terms.items()) term = WithoutMask(term);
    } else if (all_are_masked && distinct.size() == 1) {
      result = distinct[0];
      return;
    }
    Mask common = distinct[0];
    for (size_t i = 1; i < distinct.size(); ++i) {
      common = Known(AddOperation("LogicalAnd", {TensorOf(common), TensorOf(distinct[i])}));
    }
    Impose(common, y, layer["config"]["dtype"]);
  }

  void VisitAttention(Config& layer, Config& node) {
    bool hides_keys = !node["kwargs"]["attention_mask"].is_null();
    std::map<std::string, Config> copies;
    ForEachTensor(node, [&](Config& x) {
      if (!MaskOf(x)) return;
      hides_keys = true;
      Config& copy = copies[KeyOf(ReferenceOf(x))];
      Config options = UnitScale();
      options.Set("dtype", layer["config"]["dtype"]);
      if (copy.is_null()) copy = AddLayer("Rescaling", std::move(options), x);
      x = copy;
    });
    // On this path Keras 3 gives a query that sees no key zeros, and Keras 2 the mean value.
    const Config& options = layer["config"];
    if (hides_keys && (options.Get("dropout", 0.0) > 0 || options["attention_axes"].size() > 1 ||
                       node["kwargs"]["return_attention_scores"] == true)) {
      OptionsOf(layer).Set("legacy_masked_rows", true);
    }
  }

  void VisitModel(Config& model, Config& x, size_t call) {
    Masked inputs;
    ForEachTensor(x, [&](Config& tensor) { inputs.push_back(MaskOf(tensor) != nullptr); });
    const Masked outputs = VisitNested(model, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Config reference = Config::List{NameOf(model), call, i};
      if (outputs[i]) masks_[KeyOf(reference)] = CarriedBy(TensorAt(reference));
    }
  }

  // A model that is called several times is restated for all the masks that it is ever given.
  Masked VisitNested(Config& model, Masked inputs) {
    const auto [entry, is_first] = nested_.try_emplace(&model);
    NestedModel& nested = entry->second;
    if (is_first) nested.original = model["config"];
    for (size_t i = 0; i < std::min(inputs.size(), nested.inputs.size()); ++i) {
      inputs[i] = inputs[i] || nested.inputs[i];
    }
    if (is_first || inputs != nested.inputs) {
      OptionsOf(model) = nested.original;
      nested.inputs = inputs;
      nested.outputs = Restate(model, inputs);
    }
    return nested.outputs;
  }

  Masked RedirectOutputs() {
    Masked outputs;
    ForEachEnd(options_.At("output_layers"), [&](Config& end) {
      const Config before = end;
      Redirect(end);
      // Losses and logs know an output by its layer's name.
      if (end != before && before[1] == 0)
        swaps_.emplace(before[size_t{0}].As<std::string>(), end[size_t{0}].As<std::string>());
      // Among the outputs, a nested Functional's calls are counted from 1.
      const auto is_its_model = [&](const Config& layer) {
        return IsFunctional(layer) && end[size_t{0}] == NameOf(layer);
      };
      const int first = std::ranges::any_of(layers_, is_its_model) ? 1 : 0;
      const Config reference =
          Config::List{end[size_t{0}], int64_t{end[1].As<int>()} - first, end[2]};
      outputs.push_back(masks_[KeyOf(reference)] != nullptr);
    });
    return outputs;
  }

  void SwapNames(const std::string& first, const std::string& second) {
    const auto swap = [&](Config& name) {
      if (name == first || name == second) name = name == first ? second : first;
    };
    const auto swap_in = [&](Config& reference) { swap(reference.At(0)); };
    for (Config& layer : layers_) {
      swap(layer.At("name"));
      if (Config* own = OptionsOf(layer).Find("name")) swap(*own);
      ForEachTensor(layer.At("inbound_nodes"),
                    [&](Config& tensor) { swap_in(OptionsOf(tensor).At("keras_history")); });
    }
    for (const std::string_view key : Words("output_layers attached")) {
      if (options_.Has(key)) ForEachEnd(options_.At(key), swap_in);
    }
  }

  Config& options_;
  Config::List& layers_;
  Config::List added_;
  std::set<std::string> names_;
  std::map<std::string, Mask> masks_, made_;
  std::map<std::string, Config> redirections_;
  std::map<std::string, std::string> swaps_;
  std::map<const Config*, NestedModel> nested_;
};

Masked Restate(Config& model, const Masked& inputs) {
  if (IsFunctional(model)) return GraphMasks(OptionsOf(model)).Run(inputs);
  Masked masked = inputs;
  for (Config& layer : OptionsOf(model).At("layers").items()) {
    if (IsModel(layer)) {
      masked = Restate(layer, masked);
    } else if (ClassOf(layer) != "InputLayer") {
      const bool is_given = std::ranges::count(masked, true) > 0;
      masked = {IsSource(layer) || (is_given && (PassesMask(layer) || IsUnknown(layer)))};
    }
  }
  return masked;
}

}  // namespace

bool MakesMasks(const Config& config) { return AnyObject(config, IsSource); }

bool HasMasksToRestate(const Config::List& layers) {
  const auto first = std::ranges::find_if(layers, MakesMasks);
  return std::any_of(first, layers.end(), [](const Config& layer) {
    return IsOneOf(ClassOf(layer), kDroppingClasses) || IsSource(Distributed(layer)) ||
           ReducesInnerSteps(layer);
  });
}

void RestateMasks(Config& model) {
  const auto attends = [](const Config& layer) {
    return layer["class_name"] == "MultiHeadAttention";
  };
  if (IsModel(model) && (MakesMasks(model) || AnyObject(model, attends))) Restate(model, {});
}

}  // namespace kerf::formats
