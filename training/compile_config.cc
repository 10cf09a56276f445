#include "training/compile_config.h"

#include <fmt/format.h>

#include "formats/keras/upgrade/serialized.h"
#include "graph/layer_state.h"
#include "graph/round_trip.h"
#include "runtime/storage.h"
#include "tensor/compiled.h"
#include "training/catalog.h"
#include "training/trainer.h"

namespace kerf::training {
namespace {

constexpr std::string_view kState = "optimizer/vars/";
constexpr std::string_view kInnerState = "optimizer/inner_optimizer/vars/";

// Keras wraps the optimizer of a mixed_float16 model in a LossScaleOptimizer. Kerf computes in
// float32, where that does what the one inside it does, and so has the wrapper only in files.
constexpr char kLossScaling[] = "LossScaleOptimizer";
constexpr double kInitialLossScale = 32768;

const Config& Unscaled(const Config& optimizer) {
  return optimizer["class_name"] == kLossScaling ? optimizer["config"]["inner_optimizer"]
                                                 : optimizer;
}

bool ScalesLossInKeras(const Model& model) {
  return std::ranges::any_of(model.submodules(), [](const Ref<Module>& module) {
    const Ref<Layer> layer = module.As<Layer>();
    return layer && graph::LayerState::Of(*layer).policy == "mixed_float16";
  });
}

class UnknownOptimizer final : public Optimizer {
 public:
  UnknownOptimizer(Config identifier, std::string reason, const formats::WeightMap& weights)
      : identifier(std::move(identifier)), reason_(std::move(reason)) {
    for (const auto& [path, array] : weights) {
      if (path.starts_with("optimizer/")) state[path] = array.Clone();
    }
  }

  Config identifier;
  formats::WeightMap state;

 private:
  void Update(const Variable& /*weight*/, const Tensor& /*gradient*/,
              const Step& /*step*/) override {
    throw Error(reason_);
  }

  std::string reason_;
};

class UnknownMetric final : public Metric {
 public:
  UnknownMetric(Config identifier, std::string reason)
      : Metric("unknown"), identifier_(std::move(identifier)), reason_(std::move(reason)) {}

 private:
  Config Serialize() const override { return identifier_; }
  Tensor Result() const override { throw Error(reason_); }
  void Accumulate(const Tensor& /*y_true*/, const Tensor& /*y_pred*/,
                  const Tensor& /*weight*/) override {
    throw Error(reason_);
  }

  Config identifier_;
  std::string reason_;
};

Loss UnknownLoss(const Config& identifier, const Error& reason) {
  return {[reason](const Tensor&, const Tensor&) -> Tensor { throw reason; }, identifier};
}

// Keras wraps tuples and numpy's scalars.
const Config& Unwrap(const Config& config) {
  const bool is_wrapped =
      config["class_name"] == "__tuple__" || config["class_name"] == "__numpy__";
  return is_wrapped ? config["config"]["value"] : config;
}

bool IsMap(const Config& config) { return config.is_object() && !config.Has("class_name"); }
bool IsNested(const Config& config) { return IsMap(config) || Unwrap(config).is_list(); }

// In Keras's order, which sorts the keys of a map.
void Flatten(const Config& nest, Config::List& leaves) {
  if (!IsNested(nest)) return leaves.push_back(Unwrap(nest));
  if (IsMap(nest)) {
    for (const auto& [key, item] : ByName<Config>(nest.members().begin(), nest.members().end())) {
      Flatten(item, leaves);
    }
  } else {
    for (const Config& item : Unwrap(nest).items()) Flatten(item, leaves);
  }
}

// Losses and their weights may nest as the outputs do, and are then taken in flattened order.
Config FlatIfNested(const Config& config) {
  if (!IsNested(config)) return config;
  if (IsMap(config) && std::ranges::none_of(config.members(), IsNested, &Config::Member::second)) {
    return config;
  }
  Config::List leaves;
  Flatten(config, leaves);
  return leaves;
}

template <typename T>
PerOutput<T> ReadPerOutput(const Config& config, T (*read)(const Config&)) {
  PerOutput<T> values;
  if (IsMap(config)) {
    for (const auto& [name, item] : config.members()) values.by_name[name] = read(item);
  } else if (IsNested(config)) {
    for (const Config& item : Unwrap(config).items()) values.in_order.push_back(read(item));
  } else if (!config.is_null()) {
    values.for_all = read(config);
  }
  return values;
}

template <typename T, typename Writer>
Config WritePerOutput(const PerOutput<T>& values, Writer write) {
  Config config = values.for_all ? write(*values.for_all) : Config();
  for (const T& value : values.in_order) config.Append(write(value));
  for (const auto& [name, value] : values.by_name) config.Set(name, write(value));
  return config;
}

Loss ReadLoss(const Config& identifier) {
  try {
    return Loss(identifier);
  } catch (const Error& reason) {
    return UnknownLoss(identifier, reason);
  }
}

double ReadLossWeight(const Config& weight) {
  return weight.is_null() ? 1 : Unwrap(weight).As<double>();
}

MetricList MetricsIn(const Config& nest, Ref<Metric> (*get)(const Config&)) {
  Config::List identifiers;
  if (!nest.is_null()) Flatten(nest, identifiers);
  MetricList metrics;
  for (const Config& identifier : identifiers) metrics.emplace_back(get(identifier));
  return metrics;
}

MetricList ReadMetrics(const Config& nest) {
  return MetricsIn(nest, [](const Config& identifier) -> Ref<Metric> {
    try {
      return GetMetric(identifier);
    } catch (const Error& reason) {
      return Make<UnknownMetric>(identifier, reason.what());
    }
  });
}

Config WriteMetric(const Ref<Metric>& metric) {
  Config identifier = metric->Serialize();
  // Neither of these is read back as something else: both are unknown then.
  const bool is_nameless = metric.As<UnknownMetric>() || metric->class_name() == "MeanMetric";
  if (!is_nameless && formats::IsAuthors(identifier) && identifier["config"].size() == 1) {
    graph::RefuseUnsavedArguments(*metric);
  }
  return identifier;
}

Config WriteOptimizer(const Optimizer& optimizer) {
  Config identifier = SerializeOptimizer(optimizer);
  const UnknownOptimizer without_options(nullptr, "", {});
  if (identifier["config"].size() == without_options.GetConfig().size()) {
    graph::RefuseUnsavedArguments(optimizer);
  }
  return identifier;
}

Config WriteMetrics(const PerOutput<MetricList>& metrics) {
  return WritePerOutput(metrics, [&](const MetricList& list) {
    if (list.size() == 1 && !metrics.for_all) return WriteMetric(list[0]);
    Config identifiers = Config::List();
    for (const Ref<Metric>& metric : list) identifiers.Append(WriteMetric(metric));
    return identifiers;
  });
}

Ref<Optimizer> ReadOptimizer(const Config& identifier, const formats::WeightMap& weights) {
  if (identifier.is_null()) return nullptr;
  try {
    Ref<Optimizer> optimizer = GetOptimizer(Unscaled(identifier));
    optimizer->is_loaded = true;
    return optimizer;
  } catch (const Error& reason) {
    return Make<UnknownOptimizer>(identifier, reason.what(), weights);
  }
}

std::vector<Array> StateIn(const formats::WeightMap& weights) {
  const std::string_view group = weights.HasGroup(std::string(kInnerState)) ? kInnerState : kState;
  std::vector<Array> state;
  for (auto found = weights.end();
       (found = weights.find(fmt::format("{}{}", group, state.size()))) != weights.end();) {
    state.push_back(found->second);
  }
  return state;
}

// Puts a state from an earlier Keras 3 in today's order. That had each weight's average next to its
// accumulated gradient, and Nadam's product before the moments.
void Modernize(std::vector<Array>& state, const Optimizer& optimizer, size_t weight_count) {
  const Config options = optimizer.GetConfig();
  const auto count = static_cast<ptrdiff_t>(weight_count);
  const ptrdiff_t counters = options["learning_rate"].is_number() ? 2 : 1;
  if (options["use_ema"] == true && !options["gradient_accumulation_steps"].is_null() &&
      std::ssize(state) >= counters + 2 * count) {
    const std::vector<Array> pairs(state.begin() + counters, state.begin() + counters + 2 * count);
    for (ptrdiff_t i = 0; i < 2 * count; ++i) state[counters + i % 2 * count + i / 2] = pairs[i];
  }
  if (optimizer.class_name() == "Nadam" && std::ssize(state) > 2 * count) {
    std::rotate(state.end() - 2 * count - 1, state.end() - 2 * count, state.end());
  }
}

// Returns whether the state fits, and otherwise changes no value.
bool RestoreState(std::vector<Array> state, Model& model) {
  Optimizer& optimizer = *model.optimizer();
  // One that never stepped has its counters and no slots.
  if (optimizer.is_loaded && state.size() > optimizer.variables().size()) {
    optimizer.Build(model.trainable_weights());
  }
  const std::vector<Variable> variables = optimizer.variables();
  const auto fits = [&] {
    return std::ranges::equal(state, variables, [](const Array& array, const Variable& variable) {
      return array.shape() == variable.shape();
    });
  };
  if (!fits()) Modernize(state, optimizer, model.trainable_weights().size());
  if (!fits()) return false;
  for (size_t i = 0; i < state.size(); ++i) variables[i].Assign(state[i]);
  return true;
}

}  // namespace

void WriteOptimizerState(const Model& model, formats::WeightMap& weights) {
  if (!model.compiled() || !model.optimizer()) return;
  if (const Ref<UnknownOptimizer> unknown = model.optimizer().As<UnknownOptimizer>()) {
    return weights.insert(unknown->state.begin(), unknown->state.end());
  }
  std::vector<Array> state;
  for (const Variable& variable : model.optimizer()->variables())
    state.push_back(tensor::StorageOf(variable)->contents());
  const auto write = [&](std::string_view group) {
    for (size_t i = 0; i < state.size(); ++i) weights[fmt::format("{}{}", group, i)] = state[i];
  };
  if (ScalesLossInKeras(model)) {
    write(kInnerState);
    // The wrapper's own step count, rate, steps since the scale changed, and scale.
    const Array zero = Array::Zeros({}, DType::kInt64);
    state.insert(state.begin(), {zero, Array::Zeros({}), zero, Array::Full({}, kInitialLossScale)});
  }
  write(kState);
}

void WriteCompilation(const Model& model, formats::KerasFile& file) {
  if (!model.compiled()) return;
  const CompileOptions& options = model.compile_options();
  WriteOptimizerState(model, file.weights ? *file.weights : file.weights.emplace());
  Config optimizer;
  if (const Ref<UnknownOptimizer> unknown = options.optimizer.As<UnknownOptimizer>()) {
    optimizer = unknown->identifier;
  } else if (options.optimizer) {
    optimizer = WriteOptimizer(*options.optimizer);
    if (ScalesLossInKeras(model)) {
      optimizer = Serialize(kLossScaling, {{"inner_optimizer", optimizer}}, "keras.optimizers");
    }
  }
  file.config.Set(
      "compile_config",
      {{"optimizer", optimizer},
       {"loss", WritePerOutput(options.loss, [](const Loss& loss) { return loss.GetConfig(); })},
       {"loss_weights", WritePerOutput(options.loss_weights, [](double w) { return Config(w); })},
       {"metrics", WriteMetrics(options.metrics)},
       {"weighted_metrics", WriteMetrics(options.weighted_metrics)}});
}

void ReadCompilation(const formats::KerasFile& file, Model& model) {
  const Config& config = file.config["compile_config"];
  if (config.size() == 0) return;
  const formats::WeightMap weights = file.weights.value_or(formats::WeightMap());
  CompileOptions options = {
      .optimizer = ReadOptimizer(config["optimizer"], weights),
      .loss = ReadPerOutput(FlatIfNested(config["loss"]), ReadLoss),
      .metrics = ReadPerOutput(config["metrics"], ReadMetrics),
      .weighted_metrics = ReadPerOutput(config["weighted_metrics"], ReadMetrics)};
  try {
    options.loss_weights = ReadPerOutput(FlatIfNested(config["loss_weights"]), ReadLossWeight);
  } catch (const Error& cause) {
    options.loss =
        UnknownLoss(config["loss"], Error(fmt::format("Bad loss_weights. {}", cause.what())));
  }
  model.Compile(options);
  if (!options.optimizer || options.optimizer.As<UnknownOptimizer>()) return;
  const std::vector<Array> state = StateIn(weights);
  if (!state.empty() && !RestoreState(state, model)) {
    Trainer::Of(model).warning =
        "The file's optimizer state does not fit the model's trainable weights, so the optimizer "
        "starts afresh.";
  }
}

CompileOptions ReadKnownCompileOptions(const Config& config) {
  constexpr std::string_view kKeys[] = {"optimizer", "loss", "loss_weights", "metrics",
                                        "weighted_metrics"};
  for (const auto& [key, value] : config.members()) {
    if (std::ranges::count(kKeys, key) == 0) {
      throw Error(fmt::format("Kerf does not implement the compile option \"{}\".", key));
    }
  }
  const auto read_loss = +[](const Config& identifier) { return Loss(identifier); };
  const auto read_metrics = +[](const Config& nest) { return MetricsIn(nest, GetMetric); };
  CompileOptions options = {
      .loss = ReadPerOutput(FlatIfNested(config["loss"]), read_loss),
      .loss_weights = ReadPerOutput(FlatIfNested(config["loss_weights"]), ReadLossWeight),
      .metrics = ReadPerOutput(config["metrics"], read_metrics),
      .weighted_metrics = ReadPerOutput(config["weighted_metrics"], read_metrics)};
  if (const Config* optimizer = config.Find("optimizer")) {
    options.optimizer = optimizer->is_null() ? nullptr : GetOptimizer(Unscaled(*optimizer));
  }
  return options;
}

void ReadOptimizerState(const formats::WeightMap& weights, Model& model) {
  if (model.compiled() && model.optimizer()) RestoreState(StateIn(weights), model);
}

}  // namespace kerf::training
