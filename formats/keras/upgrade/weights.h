// The weights of an old file, put under the paths that Keras 3 gives the model's layers.
#pragma once

#include <string>
#include <vector>

#include "formats/keras/stored_weights.h"

namespace kerf::formats {

struct ArrangedWeights {
  WeightMap weights{};

  struct Trainable {
    std::string path;
    std::string stored_name;
  };
  // In the order in which the file's optimizer knew them, and in Keras 3's.
  std::vector<Trainable> stored_trainables{};
  std::vector<std::string> loaded_trainables{};
  // Whether some array's elements had to be moved, so that the optimizer's no longer match them.
  bool has_other_layout = false;
};

// A .weights.h5 file does not say which Keras wrote it, so its model's config counts too.
bool NeedsArranging(const StoredWeights& stored, bool is_model_old);

// `model` is in Keras 3's dialect. A legacy file is matched by position, as Keras does it, or
// `by_name`, which passes over the layers that only one side has.
ArrangedWeights ArrangeWeights(Config& model, const StoredWeights& stored, bool by_name);

}  // namespace kerf::formats
