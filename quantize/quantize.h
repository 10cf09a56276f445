// From a model in float32 to an ONNX file in int8 or int4, with a report of what that changed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/tensor/program.h"
#include "kerf/training/callbacks/callback.h"

namespace kerf {

struct QuantizeOptions {
  // "int8" or "int4". By default activations are quantized too, and there must be data.
  std::string weights_only{};
  // So many int4 weights share a scale and a zero point.
  std::int64_t block_size = 32;
  // For data with targets. By default a compiled model's loss and metrics; or else the accuracy
  // where the targets are whole numbers, and the mean absolute error where they are not.
  std::vector<std::string> metrics{};
  // The worst layers stay in float32 until the first metric is at most so much worse.
  std::optional<double> max_drop{};
  std::int64_t batch_size = 32;

  // As RuntimeOptions::ForEach.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
    // clang-format off
    visit(weights_only, "weights_only", "--weights-only", "int8 or int4, with float activations; it needs no data");
    visit(block_size,   "block_size",   "--block-size",   "The int4 weights that share a scale (32)");
    visit(metrics,      "metrics",      "--metric",       "In place of the file's metrics; may be repeated");
    visit(max_drop,     "max_drop",     "--max-drop",     "Leave layers in float until the first metric is at most so much worse: 0.01");
    visit(batch_size,   "batch_size",   "--batch-size",   "Samples in a batch (32)");
    // clang-format on
  }
};

// An error is the root mean square of the differences from float32, over that of its values.
struct KERF_API QuantizeReport {
  struct Version {
    std::int64_t bytes = 0;              // Of the ONNX file, and in float32 of the weights.
    std::optional<double> milliseconds;  // For one sample, if there was data.
    Logs metrics;
  };
  struct Output {
    std::string name;
    double error;
  };
  struct Layer {
    std::string name;
    double error;  // Of its result, with exact inputs. Without data, of its weights.
    bool is_quantized;
  };

  Version before, after;
  std::vector<Output> outputs;
  std::vector<Layer> layers;  // The worst first.

  std::string ToText() const;
  std::string ToJson() const;
};

// Writes a standard ONNX file in QDQ form. The data is arrays or a Dataset, of inputs like those
// that the model will meet, and perhaps their targets. With `weights_only` it may be {}.
//
//   std::cout << Quantize(*model, "small.onnx", Samples{x, y}, {.max_drop = 0.01}).ToText();
KERF_API QuantizeReport Quantize(const Program& program, const std::string& path, const Data& data,
                                 const QuantizeOptions& options = {});

}  // namespace kerf
