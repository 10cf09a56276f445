// What Model::Compile takes: an optimizer, and losses and metrics for the model's outputs.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/training/losses/losses.h"
#include "kerf/training/metrics/metrics.h"
#include "kerf/training/optimizers/optimizer.h"

namespace kerf {

// An object, or the name of one.
template <typename T, Ref<T> (*kGet)(const Config&)>
struct ObjectOrName : Ref<T> {
  ObjectOrName() = default;
  ObjectOrName(const char* name) : Ref<T>(kGet(name)) {}
  ObjectOrName(const std::string& name) : Ref<T>(kGet(name)) {}
  template <typename U>
  ObjectOrName(const Ref<U>& object) : Ref<T>(object) {}
};
using OptimizerOrName = ObjectOrName<Optimizer, GetOptimizer>;
using MetricOrName = ObjectOrName<Metric, GetMetric>;

// The metrics of one output: one, or several in braces.
struct MetricList : std::vector<MetricOrName> {
  MetricList() = default;
  MetricList(std::initializer_list<MetricOrName> metrics) : vector(metrics) {}
  template <typename U>
    requires std::is_convertible_v<const U&, MetricOrName>
  MetricList(const U& metric) : vector(1, metric) {}
};

template <typename T>
using ByName = std::map<std::string, T>;

// One value for all outputs, a list in their flattened order, or a map from their names.
template <typename T>
struct PerOutput {
  PerOutput() = default;
  template <typename U>
    requires std::is_convertible_v<const U&, T>
  PerOutput(const U& value) : for_all(value) {}
  PerOutput(std::initializer_list<T> values) : in_order(values) {}
  PerOutput(std::vector<T> values) : in_order(std::move(values)) {}
  PerOutput(ByName<T> values) : by_name(std::move(values)) {}

  std::optional<T> for_all;
  std::vector<T> in_order;
  ByName<T> by_name;
};

//   {.optimizer = "adam", .loss = "mse", .metrics = {"mae"}}
//
//   {.optimizer = optimizers::SGD({.momentum = 0.9}),
//    .loss = {"binary_crossentropy", losses::Huber()},
//    .loss_weights = {1, 0.5},
//    .metrics = ByName<MetricList>{{"is_spam", {"accuracy", metrics::AUC()}}}}
struct CompileOptions {
  OptimizerOrName optimizer = "rmsprop";
  PerOutput<Loss> loss{};
  PerOutput<double> loss_weights{};
  // For a model of one output, the whole list is that output's.
  PerOutput<MetricList> metrics{};
  // These take the sample weights into account.
  PerOutput<MetricList> weighted_metrics{};
};

}  // namespace kerf
