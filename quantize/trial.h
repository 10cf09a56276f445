// Runs versions of a model on the data, each from the bytes that its file would have.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kerf/onnx/onnx_model.h"
#include "kerf/quantize/quantize.h"
#include "kerf/training/model.h"

namespace kerf::quantize {

class Batches {
 public:
  // A model whose inputs do not all begin with an axis of samples takes the arrays whole.
  Batches(const Data& data, const Program& program, int64_t batch_size);

  // With the inputs flat, and in the program's order.
  void ForEach(const std::function<void(const Samples&)>& visit) const;
  Samples OneSample() const { return Get(0, 1); }

 private:
  Samples Get(int64_t first, int64_t wanted) const;

  const Data data_;
  const Program program_;
  int64_t count_ = 1, batch_size_ = 1;
  std::optional<int64_t> fixed_batch_;
  bool is_whole_ = false;
};

// The mean time of a warm call.
double Milliseconds(const OnnxModel& model, const Samples& sample);

// Measures predictions against the targets.
class Judge {
 public:
  Judge(const Program& program, std::vector<std::string> metrics)
      : program_(program), metrics_(std::move(metrics)) {}

  void Add(const std::vector<Array>& predictions, const Samples& batch);
  // Of what has been added since the last verdict.
  Logs Verdict();
  // How much worse the first metric has become. Throws Error if that cannot be told.
  double Drop(const Logs& before, const Logs& after) const;

 private:
  void Begin(const std::vector<Array>& predictions, const Samples& batch);

  const Program program_;
  const std::vector<std::string> metrics_;
  Ref<Model> model_;  // It gives its inputs back.
  bool has_loss_ = false;
  std::vector<Samples> batches_;
};

}  // namespace kerf::quantize
