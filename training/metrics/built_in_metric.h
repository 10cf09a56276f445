// What the metrics that Keras has too share, and their entries in the catalog.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kerf/training/metrics/metrics.h"
#include "training/catalog.h"

namespace kerf::training {

// The catalog tells it its name in Keras, and which way it improves.
template <typename Base>
class BuiltIn : public Base {
 public:
  BuiltIn(std::string class_name, bool higher_is_better)
      : class_name_(std::move(class_name)), higher_is_better_(higher_is_better) {}

  std::string class_name() const override { return class_name_; }
  std::optional<bool> higher_is_better() const override { return higher_is_better_; }
  Config Serialize() const override {
    return training::Serialize(class_name_, Base::Serialize()["config"], "keras.metrics");
  }

 private:
  std::string class_name_;
  bool higher_is_better_;
};

using MetricCatalog = Catalog<std::function<Ref<Metric>()>>;

inline constexpr bool kUp = true;
inline constexpr bool kDown = false;

template <typename T, typename... Parameters>
MetricCatalog::Entry Entry(const char* class_name, const char* default_name, bool direction,
                           Parameters... others) {
  return {class_name, [=] {
            Ref<Metric> metric = Make<T>(class_name, direction, others...);
            metric->set_name(default_name);
            return metric;
          }};
}

// Those that count true and false positives.
std::vector<MetricCatalog::Entry> ConfusionMetrics();
// Intersection over union.
std::vector<MetricCatalog::Entry> OverlapMetrics();

inline Ref<Metric> CreateMetric(const char* class_name, Config options) {
  return GetMetric({{"class_name", class_name}, {"config", std::move(options)}});
}

}  // namespace kerf::training
