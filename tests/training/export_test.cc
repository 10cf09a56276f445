// What only C++ can ask of Export. tests/export holds the libraries to their word.
#include <gmock/gmock.h>

#include "formats/file.h"
#include "kerf/kerf.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

class OnArrays : public Dynamic<Layer> {
  using Dynamic::Dynamic;
  Arrays Forward(const Arrays& inputs, const std::vector<Array>& /*weights*/) override {
    return inputs;
  }
};

class PerBatch : public Model {
  Tensor Call(const Tensor& x) override { return x / static_cast<double>(x.shape(0)); }
};

TEST(Export, NamesADynamicLayerAndWritesNothing) {
  const Sequential model(
      {Input({3}, {.batch_size = 2}), Make<OnArrays>(LayerOptions{.name = "mine"})});
  const std::string folder = testing::TempDir();
  EXPECT_THAT([&] { model.Export(folder + "libdynamic.so"); }, Refuses("mine", "Tensor ops"));
  EXPECT_FALSE(formats::Exists(folder + "dynamic.h"));
}

TEST(Export, TakesASubclassGivenItsShapesButNoFreeBatchWhoseSizeItReads) {
  const PerBatch model;
  const std::string path = testing::TempDir() + "scaled.o";
  EXPECT_THAT([&] { model.Export(path); }, Refuses("no Input", "shapes"));
  EXPECT_THAT([&] { model.Export(path, {.inputs = TensorSpec{{kNone, 3}}}); },
              Refuses("size of the batch", "TensorSpec{{8, 3}}"));
  model.Export(path, {.inputs = TensorSpec{{4, 3}}});
  EXPECT_THAT(std::string(formats::AsText(formats::ReadFile(testing::TempDir() + "scaled.h"))),
              testing::HasSubstr("#define SCALED_PREDICT_BATCH 4\n"));
}

}  // namespace
}  // namespace kerf
