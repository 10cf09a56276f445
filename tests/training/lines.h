// The smallest data and model that can be trained.
#pragma once

#include "kerf/kerf.h"

namespace kerf {

// (0, step, 2 * step, ...) + offset, as a column.
inline Array Ramp(int64_t count, double step = 0.2, double offset = 0) {
  return Reshape(Arange(count, DType::kFloat32) * step + offset, {count, 1}).ToArray();
}

// y = 0.5 x
inline Ref<Layer> Line(const std::string& name = "") {
  return layers::Dense(1, {.weights = {Array::Full({1, 1}, 0.5), Array::Zeros({1})}, .name = name});
}

inline Ref<Model> LineModel(CompileOptions options) {
  const Tensor x = Input({1});
  Ref<Model> model = Make<Model>(x, Line()(x));
  model->Compile(std::move(options));
  return model;
}

}  // namespace kerf
