// What LoadModel makes of an ONNX file: a graph of one layer, which traces the file's nodes.
#pragma once

#include <mutex>

#include "kerf/onnx/onnx_model.h"
#include "kerf/training/model.h"

namespace kerf::training {

class ImportedModel final : public Model {
 public:
  ImportedModel(const std::string& path, const LoadOptions& options);

  // Null for any other model.
  static const ImportedModel* Of(const Network& model) {
    return dynamic_cast<const ImportedModel*>(&model);
  }

  const OnnxModel& onnx() const { return onnx_; }
  // Whether every input and output has a first axis of one size, as far as the file tells.
  bool has_batch_axis() const;

  // ONNX does not say which axis is over samples, if any. So arrays are cut into batches only where
  // that is proven to give the same answers.
  using Model::PredictAll;
  Arrays PredictAll(const Data& data, const PredictOptions& options) override;

  void Save(const std::string& path) const override;

 private:
  Tensors PredictStep(const Tensors& x) override;
  bool TakesInBatches(const std::vector<Array>& x, int64_t batch_size);

  const OnnxModel onnx_;
  const bool is_cut_;
  std::once_flag is_proof_tried_;
  bool has_independent_samples_ = false;
};

}  // namespace kerf::training
