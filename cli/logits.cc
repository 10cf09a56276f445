#include "cli/logits.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/compiled.h"
#include "training/catalog.h"
#include "training/outputs.h"

namespace kerf::cli {
namespace {

std::vector<training::Output> OutputsOf(const Model& model, const CompileOptions& options) {
  return training::DescribeOutputs(model, tensor::SpecsOf(model.output()), options);
}

bool IsOneNumber(const training::Output& output) {
  return output.shape.size() == 1 || output.shape.back() == 1;
}

// The bare name, which goes by the shapes, and has no options.
bool IsCrossentropyByShape(const Config& loss) {
  return loss.is_string() && training::CatalogKey(loss.As<std::string>()) == "crossentropy";
}

// Any other was chosen for these outputs.
bool HasDefaultThreshold(const Config& options) {
  return options["threshold"] == 0.5 || options["thresholds"] == 0.5 ||
         (options.Has("thresholds") && options["thresholds"].is_null());
}

Ref<Metric> ForLogits(const Ref<Metric>& metric, const training::Output& output) {
  Config config = metric->Serialize();
  if (config.is_string()) {  // "accuracy", which otherwise picks the largest.
    return IsOneNumber(output) ? metrics::BinaryAccuracy({.threshold = 0, .name = metric->name()})
                               : metric;
  }
  Config& options = config.At("config");
  if (options.Has("from_logits") || config.Get("class_name", "").ends_with("Crossentropy")) {
    options.Set("from_logits", true);
  } else if (HasDefaultThreshold(options)) {
    if (!output.loss.GetConfig().Get("class_name", "").starts_with("Binary")) {
      throw Error(fmt::format(
          "The metric {:?} needs probabilities, but the output {:?} has the logits of several "
          "classes. Use accuracy, or end the model with a softmax.",
          metric->name(), output.name));
    }
    options.Set(options.Has("thresholds") ? "thresholds" : "threshold", 0);
  } else {
    return metric;
  }
  return GetMetric(config);
}

}  // namespace

bool IsCrossentropyOfProbabilities(const Loss& loss) {
  const Config config = loss ? loss.GetConfig() : Config();
  return IsCrossentropyByShape(config) || config["config"]["from_logits"] == false;
}

void MakeLossesTakeLogits(const Model& model, CompileOptions& options) {
  const std::vector<training::Output> outputs = OutputsOf(model, options);
  if (std::ranges::none_of(outputs, IsCrossentropyOfProbabilities, &training::Output::loss))
    throw Error("--from-logits needs a --loss that is a cross-entropy.");
  std::vector<Loss> each;
  for (const training::Output& output : outputs) {
    Loss& loss = each.emplace_back(output.loss);
    if (!IsCrossentropyOfProbabilities(loss)) continue;
    if (IsCrossentropyByShape(loss.GetConfig())) {
      loss = IsOneNumber(output) ? losses::BinaryCrossentropy()
                                 : losses::SparseCategoricalCrossentropy();
    }
    Config config = loss.GetConfig();
    config.At("config").Set("from_logits", true);
    loss = Loss(config);
  }
  options.loss = each.size() == 1 ? PerOutput<Loss>(each[0]) : PerOutput<Loss>(each);
}

void MakeMetricsFollowLosses(const Model& model, CompileOptions& options) {
  std::vector<MetricList> plain, weighted;
  for (training::Output& output : OutputsOf(model, options)) {
    if (output.loss && output.loss.GetConfig()["config"].Get("from_logits", false)) {
      for (MetricList* list : {&output.metrics, &output.weighted_metrics}) {
        for (MetricOrName& metric : *list) metric = ForLogits(metric, output);
      }
    }
    plain.push_back(output.metrics);
    weighted.push_back(output.weighted_metrics);
  }
  options.metrics = plain;
  options.weighted_metrics = weighted;
}

}  // namespace kerf::cli
