#include "kerf/data/schema.h"

namespace kerf {
namespace {

void ForEachField(auto& schema, const auto& visit) {
  visit("feature_names", schema.features);
  visit("class_names", schema.classes);
  visit("target_names", schema.targets);
  visit("thresholds", schema.thresholds);
  visit("fills", schema.fills);
  visit("categories", schema.categories);
  visit("date", schema.series.date);
  visit("date_order", schema.series.date_order);
  visit("calendar", schema.series.calendar);
  visit("window", schema.series.window);
  visit("horizon", schema.series.horizon);
  visit("sample_rate", schema.sample_rate);
}

template <typename T>
concept IsMap = requires { typename T::mapped_type; };

}  // namespace

Config Schema::GetConfig() const {
  Config config = Config::Object();
  ForEachField(*this, [&]<typename T>(const char* key, const T& field) {
    if (field == T()) return;
    if constexpr (IsMap<T>) {
      config.Set(key, Config::Object(field.begin(), field.end()));
    } else {
      config.Set(key, field);
    }
  });
  return config;
}

Schema Schema::FromConfig(const Config& config) {
  Schema schema;
  ForEachField(schema, [&]<typename T>(const char* key, T& field) {
    if (config[key].is_null()) return;
    if constexpr (IsMap<T>) {
      for (const auto& [name, value] : config[key].members())
        field[name] = value.template As<typename T::mapped_type>();
    } else {
      field = config.Get<T>(key);
    }
  });
  return schema;
}

}  // namespace kerf
