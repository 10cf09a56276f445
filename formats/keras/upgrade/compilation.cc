#include "formats/keras/upgrade/compilation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/keras/upgrade/model.h"

namespace kerf::formats {
namespace {

Config Object(std::string_view module, const Config& class_name, Config options) {
  return {{"module", module},
          {"class_name", class_name},
          {"config", std::move(options)},
          {"registered_name", nullptr}};
}

// Optimizers.

// Keras had optimizers of its own up to 2.3, beside TensorFlow's, whose versions end in "-tf".
bool IsStandalone(const std::string& version) {
  return !version.ends_with("-tf") &&
         (version < "2.1" || IsOneOf(version.substr(0, 4), "2.1. 2.2. 2.3."));
}

// Where the optimizers from before Keras 2.11 have other formulas than today's.
void KeepOldFormula(const std::string& class_name, Config& options, const std::string& version) {
  if (class_name == "Adagrad" || (class_name == "RMSprop" && options.Get("momentum", 0.0) == 0)) {
    options.Set("legacy_epsilon", true);
  }
  if (class_name == "Adagrad" && !options.Has("initial_accumulator_value")) {
    options.Set("initial_accumulator_value", 0.0);
  }
  if (class_name == "Nadam") {
    RenameKey(options, "decay", "legacy_schedule_decay");
    RenameKey(options, "schedule_decay", "legacy_schedule_decay");
  }
  if (IsStandalone(version)) RenameKey(options, "clipnorm", "global_clipnorm");
}

Config UpgradeOptimizer(Config optimizer, const std::string& version) {
  if (!optimizer["config"].is_object() || !optimizer["class_name"].is_string()) return optimizer;
  std::string class_name = ClassOf(optimizer);
  Config& options = OptionsOf(optimizer);
  // Kerf computes in float32, which needs no scaling.
  if (class_name.find("LossScaleOptimizer") != std::string::npos) {
    RenameKey(options, "optimizer", "inner_optimizer");
    return UpgradeOptimizer(options["inner_optimizer"], version);
  }
  // Keras 2.11 and later register their own optimizers under this prefix.
  if (class_name.starts_with("Custom>")) class_name.erase(0, class_name.find('>') + 1);
  if (IsAuthors({{"class_name", class_name},
                 {"module", optimizer["module"]},
                 {"registered_name", optimizer["module"]}})) {
    return optimizer;
  }
  if (!IsOneOf(class_name,
               "SGD RMSprop Adam AdamW Adamax Nadam Adagrad Adadelta Adafactor Ftrl Lion")) {
    return optimizer;
  }
  RenameKey(options, "lr", "learning_rate");
  DropKeys(options, "jit_compile is_legacy_optimizer");
  if (options["epsilon"].is_null()) options.Take("epsilon");
  if (options["use_ema"] != true) options.Take("ema_overwrite_frequency");
  if (options["use_ema"] == true && version < "3") options.Set("legacy_average", true);
  if (!options.Has("use_ema")) KeepOldFormula(class_name, options, version);
  if (options["decay"] == 0) options.Take("decay");
  if (options.Has("decay") && options["learning_rate"].is_number()) {
    const Config schedule = {{"initial_learning_rate", options["learning_rate"]},
                             {"decay_steps", 1},
                             {"decay_rate", options.Take("decay")}};
    options.Set("learning_rate",
                Object("keras.optimizers.schedules", "InverseTimeDecay", schedule));
  } else if (Config* rate = options.Find("learning_rate"); rate != nullptr && rate->is_object()) {
    if (!rate->Has("module")) rate->Set("module", "keras.optimizers.schedules");
  }
  return Object("keras.optimizers", class_name, options);
}

// Losses and metrics.

constexpr std::pair<std::string_view, std::string_view> kFunctions[] = {
    {"kl_divergence", "kullback_leibler_divergence"},
    {"cosine_similarity", "cosine_proximity cosine"},
    {"log_cosh", "logcosh"},
    {"huber", "huber_loss"},
};

Config FunctionName(const Config& function) {
  if (IsAuthors(function)) return function;
  const Config& name = function["class_name"] == "function" ? function["config"] : function;
  for (const auto& [current, former] : kFunctions) {
    if (name.is_string() && IsOneOf(name.As<std::string>(), former)) return current;
  }
  return name;
}

bool IsNest(const Config& config) {
  return config.is_list() || (config.is_object() && !config.Has("class_name"));
}

void ForEachItem(Config& nest, const std::function<void(Config&)>& visit) {
  if (!IsNest(nest)) return visit(nest);
  if (nest.is_list()) {
    for (Config& item : nest.items()) ForEachItem(item, visit);
  } else {
    for (auto& [key, item] : nest.members()) ForEachItem(item, visit);
  }
}

void UpgradeLoss(Config& loss) {
  loss = FunctionName(loss);
  if (!loss["config"].is_object() || IsAuthors(loss)) return;
  Config& options = OptionsOf(loss);
  if (loss["class_name"] != "LossFunctionWrapper") options.Take("fn");
  if (options["reduction"] == "auto") options.Set("reduction", "sum_over_batch_size");
  if (!loss.Has("module")) loss.Set("module", "keras.losses");
}

// Keras 2 keeps further from log(0), and finds a head's logits in more cases.
void KeepOldCrossentropy(Config& loss) {
  constexpr std::pair<std::string_view, std::string_view> kClasses[] = {
      {"BinaryCrossentropy", "BinaryCrossentropy binary_crossentropy bce BCE"},
      {"BinaryFocalCrossentropy", "BinaryFocalCrossentropy binary_focal_crossentropy"},
      {"CategoricalFocalCrossentropy",
       "CategoricalFocalCrossentropy categorical_focal_crossentropy"}};
  if (IsAuthors(loss)) return;
  const std::string name = loss.is_string() ? loss.As<std::string>() : loss.Get("class_name", "");
  bool differs =
      name == "SparseCategoricalCrossentropy" && !loss["config"]["ignore_class"].is_null();
  for (const auto& [class_name, spellings] : kClasses) {
    if (!IsOneOf(name, spellings)) continue;
    if (loss.is_string()) loss = Object("keras.losses", class_name, Config::Object());
    differs = true;
  }
  if (differs) OptionsOf(loss).Set("legacy_formula", true);
}

// Keras 2 stores a metric as it had resolved it, with its output's name before its own.
void UpgradeMetric(Config& metric, const std::vector<std::string>& outputs) {
  metric = FunctionName(metric);
  if (!metric["config"].is_object()) return;
  if (!metric.Has("module")) metric.Set("module", "keras.metrics");
  Config& options = OptionsOf(metric);
  std::string name = options.Get("name", "");
  size_t prefix = 0;
  for (const std::string& output : outputs) {
    if (outputs.size() > 1 && name.starts_with(output + '_')) {
      prefix = std::max(prefix, output.size() + 1);
    }
  }
  if (prefix > 0) options.Set("name", name.erase(0, prefix));
  if (metric["class_name"] != "MeanMetricWrapper") return;
  const Config function = FunctionName(options["fn"]);
  if (IsOneOf(name, "accuracy acc mae mse mape msle") && function.is_string() &&
      (function.As<std::string>().ends_with("_accuracy") ||
       function.As<std::string>().starts_with("mean_"))) {
    metric = name;
  } else if (function == FunctionName(name) || IsOneOf(name, "ce crossentropy bce kld")) {
    metric = function;
  } else {
    options.Set("fn", Object("keras.metrics", "function", function));
  }
}

// Keras 3 takes a plain list for a lone output, and otherwise a list for each.
Config UpgradeMetrics(Config metrics, const std::vector<std::string>& outputs) {
  if (metrics.is_null()) return metrics;
  ForEachItem(metrics, [&](Config& metric) { UpgradeMetric(metric, outputs); });
  if (IsNest(metrics) && !metrics.is_list()) return metrics;
  Config::List lists = AsList(metrics);
  if (std::ranges::none_of(lists, IsNest)) lists.assign(outputs.size(), AsList(metrics));
  for (Config& list : lists) {
    list = AsList(list);
    std::erase(list.items(), Config());
  }
  if (std::ranges::all_of(lists, [](const Config& list) { return list.size() == 0; })) {
    return nullptr;
  }
  return lists.size() == 1 ? lists[0] : lists;
}

std::vector<std::string> OutputNames(Config& model) {
  if (!IsFunctional(model)) return {""};
  std::vector<std::string> names;
  ForEachEnd(OptionsOf(model).At("output_layers"),
             [&](Config& end) { names.push_back(end[size_t{0}].As<std::string>()); });
  return names;
}

// State.

// Keras 3 stores an optimizer's slots in blocks. Each block has so many slots for the first weight,
// then for the second, and so on. Keras 2 did the same from 2.11 on; before, every block had one.
std::vector<size_t> SlotBlocks(const std::string& class_name, const Config& options) {
  std::vector<size_t> blocks;
  const auto add_if = [&](bool present, size_t slots = 1) {
    if (present) blocks.push_back(slots);
  };
  add_if(options["use_ema"] == true);
  add_if(class_name == "Adafactor", 3);
  add_if(IsOneOf(class_name, "Adam AdamW Adamax Nadam Adadelta Ftrl"), 2);
  add_if(IsOneOf(class_name, "RMSprop Adagrad Lion"));
  add_if(options["amsgrad"] == true);
  add_if(options["momentum"].is_number() && options["momentum"] != 0);
  add_if(options["centered"] == true);
  return blocks;
}

// The arrays of the weights' slots, in Keras 3's order, or nothing if they do not fit.
std::optional<std::vector<Array>> ArrangeSlots(const std::vector<Array>& slots,
                                               const std::vector<size_t>& blocks,
                                               bool is_interleaved, bool is_sorted_by_name,
                                               const ArrangedWeights& arranged) {
  std::vector<ArrangedWeights::Trainable> stored = arranged.stored_trainables;
  if (is_sorted_by_name) std::ranges::sort(stored, {}, &ArrangedWeights::Trainable::stored_name);
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < stored.size(); ++i) positions[stored[i].path] = i;

  std::vector<Array> ordered;
  for (const size_t width : blocks) {
    const size_t start = ordered.size();
    for (const std::string& path : arranged.loaded_trainables) {
      for (size_t slot = 0; slot < width; ++slot) {
        const size_t index = start + (is_interleaved ? positions[path] * width + slot
                                                     : slot * stored.size() + positions[path]);
        const auto weight = arranged.weights.find(path);
        if (index >= slots.size() || weight == arranged.weights.end() ||
            (slot + 1 == width && slots[index].shape() != weight->second.shape())) {
          return std::nullopt;
        }
        ordered.push_back(slots[index]);
      }
    }
  }
  return ordered;
}

// Keras 3 has two unused scalars for each vector, where a matrix has its rows and its columns.
void PadAdafactorSlots(std::vector<Array>& slots, size_t first, const ArrangedWeights& arranged) {
  for (const ArrangedWeights::Trainable& weight : arranged.stored_trainables) {
    const auto found = arranged.weights.find(weight.path);
    if (first >= slots.size() || found == arranged.weights.end()) return;
    if (found->second.rank() < 2)
      slots.insert(slots.begin() + static_cast<ptrdiff_t>(first), 2, Array::Zeros({}));
    first += 3;
  }
}

// Only some versions store the product of the momenta so far, but it follows from the schedule.
Array NadamProduct(const Config& options, double steps) {
  const double decay = options.Get("legacy_schedule_decay", 1.0);
  constexpr double kMostSteps = 1e5;  // It is zero as a float long before.
  double product = 1;
  for (int step = 1; step <= std::min(steps, kMostSteps); ++step) {
    product *= options.Get("beta_1", 0.9) * (1 - 0.5 * std::pow(0.96, decay * step));
  }
  return Array::Full({}, product);
}

// Up to Keras 2.0.5, the optimizer took the weights in the order of their names.
bool SortsByName(const std::string& version) {
  return version < "2" || (version.size() == 5 && version <= "2.0.5");
}

std::optional<std::vector<Array>> ArrangeState(const Config& optimizer, std::vector<Array> slots,
                                               const StoredWeights& stored,
                                               const ArrangedWeights& arranged) {
  const std::string class_name = ClassOf(optimizer);
  const Config& options = optimizer["config"];
  const auto take_scalar = [&](const Array& fallback) {
    if (slots.empty() || slots[0].rank() > 0) return fallback;
    const Array scalar = slots[0].AsType(fallback.dtype());
    slots.erase(slots.begin());
    return scalar;
  };
  std::vector<Array> state = {take_scalar(Array::Zeros({}, DType::kInt64))};
  if (options["learning_rate"].is_number()) {
    state.push_back(Array::Full({}, options.Get<double>("learning_rate")));
  }
  if (slots.empty()) return state;
  const std::vector<size_t> blocks = SlotBlocks(class_name, options);
  if (arranged.has_other_layout || (blocks.empty() && class_name != "SGD")) return std::nullopt;
  const Array product =
      class_name == "Nadam" ? take_scalar(NadamProduct(options, state[0].At(0))) : Array();
  if (class_name == "Adafactor") {
    PadAdafactorSlots(slots, blocks.size() > 1 ? arranged.stored_trainables.size() : 0, arranged);
  }
  // The optimizers of 2.11 brought both, but Ftrl's slots were always so.
  const bool is_interleaved = options.Has("use_ema") || class_name == "Ftrl";
  const auto ordered =
      ArrangeSlots(slots, blocks, is_interleaved,
                   stored.by_position && SortsByName(stored.keras_version), arranged);
  if (!ordered) return std::nullopt;
  state.insert(state.end(), ordered->begin(), ordered->end());
  if (class_name == "Nadam") state.push_back(product);
  return state;
}

std::string StatePath(size_t index) { return fmt::format("optimizer/vars/{}", index); }

}  // namespace

void UpgradeCompileConfig(Config& model, const std::string& keras_version) {
  Config old = model.Take("compile_config");
  if (!old.is_object() || old.size() == 0) return;
  UnwrapValues(old);
  RenameKey(old, "optimizer_config", "optimizer");
  Config loss = old["loss"];
  ForEachItem(loss, UpgradeLoss);
  if (keras_version < "3") ForEachItem(loss, KeepOldCrossentropy);
  const std::vector<std::string> outputs = OutputNames(model);
  model.Set("compile_config",
            {{"optimizer", UpgradeOptimizer(old["optimizer"], keras_version)},
             {"loss", loss},
             {"loss_weights", old["loss_weights"]},
             {"metrics", UpgradeMetrics(old["metrics"], outputs)},
             {"weighted_metrics", UpgradeMetrics(old["weighted_metrics"], outputs)}});
}

void UpgradeOptimizerState(const Config& model, const StoredWeights& stored,
                           const ArrangedWeights& arranged, WeightMap& weights,
                           Warnings& warnings) {
  const Config& optimizer = model["compile_config"]["optimizer"];
  std::vector<Array> arrays;
  arrays.reserve(stored.optimizer.size());
  for (const NamedArray& variable : stored.optimizer) arrays.push_back(variable.array);
  while (stored.by_path.contains(StatePath(arrays.size()))) {
    arrays.push_back(stored.by_path.at(StatePath(arrays.size())));
  }
  if (arrays.empty() || !optimizer["class_name"].is_string()) return;
  const std::optional<std::vector<Array>> state =
      stored.keras_version.starts_with("3.") ? arrays
                                             : ArrangeState(optimizer, arrays, stored, arranged);
  if (!state) {
    warnings.emplace_back(
        "The optimizer's state cannot be carried over to Keras 3's layout, so it starts afresh.");
    return;
  }
  for (size_t i = 0; i < state->size(); ++i) weights[StatePath(i)] = (*state)[i];
}

}  // namespace kerf::formats
