// What a model's inputs and outputs stand for, which is stored with it, and what they are.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

struct TimeSeries {
  std::string date{};        // The column that orders the rows.
  std::string date_order{};  // "dmy" or "mdy", for dates that could be either.
  // Of "hour", "weekday", "month" and "yearday". Each adds two features, as "hour_sin" and
  // "hour_cos".
  std::vector<std::string> calendar{};
  // A sample has `window` rows, and its target is `horizon` rows after the last of them.
  std::optional<std::int64_t> window{}, horizon{};
};

struct KERF_API Schema {
  // The columns of a table, in the order in which the model takes them.
  std::vector<std::string> features{};
  // For each flattened output, its classes by number, or none.
  std::vector<std::vector<std::string>> classes{};
  // The keys of a Keras model's dict of inputs, if they were not written in sorted order. As in
  // Keras, such a model takes no list.
  std::vector<std::string> input_keys{};
  std::vector<std::string> targets{};
  // For each output that has classes: where a single number turns from the first to the second.
  std::vector<double> thresholds{};
  // What stands for an empty cell of a feature: a number in decimal, or text.
  std::map<std::string, std::string> fills{};
  // The known values of features that are text.
  std::map<std::string, std::vector<std::string>> categories{};
  TimeSeries series{};
  std::int64_t sample_rate = 0;  // Of sound.

  // All that is set, but for `input_keys`.
  Config GetConfig() const;
  static Schema FromConfig(const Config& config);
};

// As much of a model as data has to fit.
struct Ports {
  struct Output {
    std::string name;
    Shape shape;
    bool has_loss = false, has_metrics = false;
    bool is_categorical = false;  // Its loss takes classes one-hot.
    // If its loss takes their numbers.
    std::optional<std::int64_t> class_count{}, ignored_class{};
    double threshold = 0.5;
  };

  TensorSpecs inputs;
  std::vector<std::string> input_names;
  std::vector<Output> outputs{};
};

}  // namespace kerf
