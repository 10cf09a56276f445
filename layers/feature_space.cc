#include "kerf/layers/feature_space.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "graph/keras_values.h"
#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "layers/adaptable.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

constexpr int64_t kDefaultBins = 32;

Config Serialized(const char* class_name, Config config) {
  return {{"module", "keras.src.layers.preprocessing.feature_space"},
          {"class_name", class_name},
          {"config", std::move(config)},
          {"registered_name", class_name}};
}

Tensor OneHotFrom(const Tensor& categories, const Layer& source) {
  const Config options = source.GetConfig();
  const int64_t count = options.Get(
      "num_bins", options.Get("num_tokens", static_cast<int64_t>(options["vocabulary"].size())));
  if (count == 0 || !IsInteger(categories.dtype())) {
    throw Error(
        fmt::format("\"{}\" gives no known number of categories to encode one-hot. If it is a "
                    "lookup, adapt it first.",
                    source.name()));
  }
  return CategoryEncoding(count)(categories);
}

// A FeatureSpace leaves these two in the graphs that are made from it.
[[maybe_unused]] const bool kRegistered = [] {
  RegisterLayer("FeatureSpace", FromConfig<FeatureSpace>);
  for (const auto& [own, stock] :
       {std::pair("TFDConcat", "Concatenate"), {"TFDIdentity", "Identity"}}) {
    RegisterLayer(own, [stock](const Config& options) {
      return DeserializeLayer(
          {{"module", "keras.layers"}, {"class_name", stock}, {"config", options}});
    });
  }
  return true;
}();

}  // namespace

Feature::Feature(const std::string& name, const std::string& kind) : name(name) {
  RequireOneOf("A feature's kind", kind,
               {"float", "float_normalized", "float_rescaled", "float_discretized",
                "integer_categorical", "string_categorical", "integer_hashed", "string_hashed"});
  if (kind.starts_with("integer")) dtype = DType::kInt32;
  if (kind.starts_with("string")) dtype = DType::kString;
  output_mode = IsFloat(dtype) && kind != "float_discretized" ? "float" : "one_hot";
  if (kind == "float" || kind == "float_rescaled") preprocessor = Identity();
  if (kind == "float_normalized") preprocessor = Normalization();
  if (kind == "float_discretized") preprocessor = Discretization({.num_bins = kDefaultBins});
  if (kind == "integer_categorical") preprocessor = IntegerLookup();
  if (kind == "string_categorical") preprocessor = StringLookup();
  if (kind.ends_with("hashed")) preprocessor = Hashing(kDefaultBins);
  preprocessor->set_name(name + "_preprocessor");
}

Feature::Feature(std::string name, DType dtype, Ref<Layer> preprocessor, std::string output_mode)
    : name(std::move(name)),
      dtype(dtype),
      preprocessor(std::move(preprocessor)),
      output_mode(std::move(output_mode)) {
  RequireOneOf("output_mode", this->output_mode, {"float", "int", "one_hot"});
}

FeatureSpace::FeatureSpace(std::vector<Feature> features, std::vector<Cross> crosses,
                           std::string output_mode)
    : features_(std::move(features)),
      crosses_(std::move(crosses)),
      output_mode_(std::move(output_mode)) {
  set_autocast(false);
  AddMember("preprocessors", [this](Member at, std::vector<Member>& found) {
    at.path.emplace_back();
    for (const Feature& feature : features_) {
      at.path.back() = feature.name;
      at.module = feature.preprocessor;
      found.push_back(at);
    }
  });
}

void FeatureSpace::Adapt(const Arrays& columns) {
  for (const Feature& feature : features_) {
    auto* const layer = dynamic_cast<Adaptable*>(feature.preprocessor.get());
    if (layer == nullptr || !layer->can_adapt()) continue;
    if (!feature.preprocessor->built())
      feature.preprocessor->BuildFor(TensorSpec{{kNone, 1}, feature.dtype});
    layer->BeginAdapt();
    layer->AdaptTo(columns[feature.name].Reshape({-1, 1}).AsType(feature.dtype));
    layer->EndAdapt();
  }
}

const Tensors& FeatureSpace::inputs() {
  if (!inputs_.empty()) return inputs_;
  for (const Feature& feature : features_)
    inputs_.Set(feature.name, Input({1}, {.dtype = feature.dtype, .name = feature.name}));
  return inputs_;
}

const Tensors& FeatureSpace::encoded_features() {
  if (encoded_.empty()) encoded_ = Encode(inputs());
  return encoded_;
}

Tensors FeatureSpace::Call(const Tensors& columns) {
  Tensors conformed;
  for (const Feature& feature : features_)
    conformed.Set(feature.name, kerf::Reshape(Cast(columns[feature.name], feature.dtype), {-1, 1}));
  return Encode(conformed);
}

// The features come in the order of their names, and then so do the crosses.
Tensors FeatureSpace::Encode(const Tensors& columns) const {
  RequireOneOf("output_mode", output_mode_, {"concat", "dict"});
  std::map<std::string, Tensor> preprocessed, plain, crossed;
  for (const auto& [name, dtype, layer, mode] : features_) {
    const Tensor y = preprocessed[name] = layer(columns[name]);
    plain[name] = mode == "one_hot" ? OneHotFrom(y, *layer) : y;
  }
  for (const auto& [names, bins, mode] : crosses_) {
    std::vector<Tensor> parts;
    for (const std::string& name : names) {
      if (!preprocessed.contains(name))
        throw Error(fmt::format("A cross names \"{}\", which is no feature.", name));
      parts.push_back(preprocessed[name]);
    }
    const Ref<Layer> layer =
        HashedCrossing(bins, "int", {.name = fmt::to_string(fmt::join(names, "_X_"))});
    crossed[layer->name()] = mode == "one_hot" ? OneHotFrom(layer(parts), *layer) : layer(parts);
  }
  Tensors by_name;
  std::vector<Tensor> parts;
  for (const auto* group : {&plain, &crossed}) {
    for (const auto& [name, y] : *group) {
      if (output_mode_ == "concat" && !IsFloat(y.dtype()))
        throw Error(fmt::format(
            R"("{}" gives no floats to concatenate. Give it the output_mode "one_hot".)", name));
      by_name.Set(name, parts.emplace_back(y));
    }
  }
  if (output_mode_ == "dict") return by_name;
  return parts.size() == 1 ? parts[0] : Concatenate()(parts);
}

Config FeatureSpace::GetConfig() const {
  Config features, crosses = Config::List();
  for (const auto& [name, dtype, layer, mode] : features_) {
    features.Set(name, Serialized("Feature", {{"dtype", DTypeName(dtype)},
                                              {"preprocessor", SerializeLayer(*layer)},
                                              {"output_mode", mode}}));
  }
  for (const auto& [names, bins, mode] : crosses_)
    crosses.Append(Serialized(
        "Cross", {{"feature_names", names}, {"crossing_dim", bins}, {"output_mode", mode}}));
  return {{"features", features}, {"output_mode", output_mode_}, {"crosses", crosses}};
}

// The default numbers of bins are left aside, since each feature has its own.
void FeatureSpace::Configure(const Config& config) {
  output_mode_ = config.Get("output_mode", "concat");
  for (const auto& [name, stored] : config.At("features").members()) {
    const Config& feature = stored.At("config");
    features_.emplace_back(name, graph::DTypeFromName(feature.Get<std::string>("dtype")),
                           DeserializeLayer(feature.At("preprocessor")),
                           feature.Get<std::string>("output_mode"));
  }
  for (const Config& stored : config.Get("crosses", Config::List())) {
    const Config &cross = stored.At("config"), &names = cross.At("feature_names");
    crosses_.push_back(
        {(names.is_list() ? names : names["config"]["value"]).As<std::vector<std::string>>(),
         cross.Get<int64_t>("crossing_dim"), cross.Get<std::string>("output_mode")});
  }
}

}  // namespace kerf::layers
