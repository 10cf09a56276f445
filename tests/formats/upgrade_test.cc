// What only versions of Keras that no longer install wrote. Conformance cases have the rest.
#include <numeric>

#include "formats/keras/upgrade/compilation.h"
#include "formats/keras/upgrade/layer_options.h"
#include "formats/keras/upgrade/model.h"
#include "tests/formats/matchers.h"

namespace kerf::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// With ' for ".
Config Json(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return Config::FromJson(text);
}

Config Layer(const std::string& class_name, const std::string& options) {
  return {{"class_name", class_name}, {"config", Json("{" + options + "}")}};
}

// A Sequential as Keras 1 wrote it, upgraded.
Config Stack(const Config::List& layers) {
  Config model = {{"class_name", "Sequential"}, {"config", layers}};
  Warnings warnings;
  UpgradeModel(model, warnings);
  return model;
}

Array Counting(const Shape& shape, float first = 0) {
  Array array = Array::Zeros(shape);
  std::iota(array.data<float>(), array.data<float>() + array.size(), first);
  return array;
}

std::string Classes(const Config& model) {
  std::string classes;
  for (const Config& layer : model["config"]["layers"].items()) classes += ClassOf(layer) + ' ';
  return classes;
}

TEST(Upgrade, PutsOldOptionsInKeras3sTerms) {
  const std::pair<Config, Config> cases[] = {
      {Layer("Convolution2D",
             "'nb_filter': 4, 'nb_row': 3, 'nb_col': 2, 'subsample': [2, 1], 'border_mode': 'same',"
             "'dim_ordering': 'th', 'bias': false, 'init': 'uniform', 'input_dtype': 'float32',"
             "'W_regularizer': {'name': 'L1L2Regularizer', 'l1': 0, 'l2': 0.5}"),
       Layer("Conv2D",
             "'filters': 4, 'kernel_size': [3, 2], 'strides': [2, 1], 'padding': 'same',"
             "'data_format': 'channels_first', 'use_bias': false,"
             "'kernel_initializer': 'random_uniform',"
             "'kernel_regularizer': {'class_name': 'L1L2', 'config': {'l1': 0, 'l2': 0.5}}")},
      {Layer("AtrousConvolution1D", "'filter_length': 3, 'subsample_length': 1, 'atrous_rate': 2"),
       Layer("Conv1D", "'kernel_size': 3, 'strides': 1, 'dilation_rate': 2")},
      {Layer("GRU", "'output_dim': 2, 'inner_activation': 'sigmoid', 'consume_less': 'cpu'"),
       Layer("GRU", "'units': 2, 'recurrent_activation': 'sigmoid', 'reset_after': false")},
      {Layer("Embedding", "'output_dim': 2, 'dropout': 0.25"),
       Layer("Embedding", "'output_dim': 2, 'legacy_dropout': 0.25")},
      {Layer("CuDNNGRU", "'units': 2"),
       Layer("GRU",
             "'units': 2, 'activation': 'tanh', 'recurrent_activation': 'sigmoid',"
             "'reset_after': true")},
      {Layer("LSTM", "'implementation': 0, 'time_major': false"), Layer("LSTM", "")},
      {Layer("Merge", "'name': 'm', 'mode': 'concat', 'concat_axis': 1, 'dot_axes': -1"),
       Layer("Concatenate", "'name': 'm', 'axis': 1")},
      {Layer("Merge", "'mode': 'YwEAAA=='"), Layer("Merge", "'mode': 'YwEAAA=='")},
      {Layer("Dropout", "'p': 0.5"), Layer("Dropout", "'rate': 0.5")},
      {Layer("BatchNormalization", "'mode': 0, 'axis': 1"),
       Layer("BatchNormalization", "'axis': 1")},
      // This one normalises by the batch in inference too, so the layer is left to refuse it.
      {Layer("BatchNormalization", "'mode': 2"), Layer("BatchNormalization", "'mode': 2")},
      {Layer("LeakyReLU", "'alpha': 0.1"), Layer("LeakyReLU", "'negative_slope': 0.1")},
      {Layer("ThresholdedReLU", "'theta': 2"), Layer("ReLU", "'threshold': 2")},
      {Layer("DepthwiseConv2D", "'groups': 1, 'activation': 'swish', 'dtype': 'mixed_float16'"),
       Layer("DepthwiseConv2D", "'activation': 'silu', 'dtype': 'float32'")},
      {Layer("Dense",
             "'bias_initializer': {'class_name': 'Zeros', 'config': {'dtype': 'float32'}}"),
       Layer("Dense", "'bias_initializer': {'class_name': 'Zeros', 'config': {}}")},
      {Layer("RandomWidth", "'factor': 0.2"), Layer("RandomWidth", "'factor': 0.2")},
  };
  for (auto [layer, expected] : cases) {
    UpgradeLayerOptions(layer);
    DropKeys(layer, "module registered_name");
    EXPECT_EQ(layer, expected) << layer.ToJson();
  }
}

TEST(Upgrade, TellsAnOldConfigByItsForm) {
  EXPECT_EQ(MajorVersion(Json("{'class_name': 'Sequential', 'config': []}"), ""), 2);
  EXPECT_EQ(MajorVersion(Layer("Model", "'layers': [{'inbound_nodes': [[['a', 0, 0]]]}]"), ""), 2);
  EXPECT_EQ(MajorVersion(Layer("Functional", "'layers': [{'inbound_nodes': [{}]}]"), ""), 3);
}

TEST(Upgrade, MakesAGraphOfASequentialThatMergesOthers) {
  Config merge = Layer("Merge", "'name': 'm', 'mode': 'mul'");
  Config& branches = OptionsOf(merge).Set("layers", Config::List());
  for (const std::string name : {"a", "b"}) {
    const Config first = Layer("Dense", "'batch_input_shape': [null, 2], 'name': '" + name + "'");
    branches.Append({{"class_name", "Sequential"}, {"config", Config::List(1, first)}});
  }
  const Config model = Stack({merge, Layer("Dense", "'name': 'c'")});
  EXPECT_EQ(Classes(model), "InputLayer Dense InputLayer Dense Multiply Dense ");
  EXPECT_EQ(model["config"]["input_layers"], Json("[['a_input', 0, 0], ['b_input', 0, 0]]"));
  EXPECT_EQ(model["config"]["output_layers"], Json("['c', 0, 0]"));
}

TEST(Upgrade, NamesATensorFlowCallThatItCannotTranslate) {
  Config model = Layer("Model", R"('input_layers': [['x', 0, 0]],
      'output_layers': [['r', 0, 0], ['e', 0, 0]],
      'layers': [
        {'class_name': 'InputLayer', 'config': {'name': 'x'}},
        {'class_name': 'TFOpLambda', 'config': {'name': 'f', 'function': 'signal.fft'},
         'inbound_nodes': [['x', 0, 0, {}]]},
        {'class_name': 'TFOpLambda', 'config': {'name': 'e', 'function': 'einsum'},
         'inbound_nodes': [['_CONSTANT_VALUE', -1, 'ab,cb->ac', {}]]},
        {'class_name': 'TFOpLambda', 'config': {'name': 'r', 'function': 'compat.v1.gather'},
         'inbound_nodes': [['f', 0, 0, {'indices': [0], 'batch_dims': 1}]]}])");
  Warnings warnings;
  UpgradeModel(model, warnings);
  EXPECT_EQ(Classes(model), "InputLayer tf.signal.fft tf.einsum tf.compat.v1.gather ");
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("left its operands out"), HasSubstr("\"batch_dims\" = 1")));
}

// The arrays of the one layer of a legacy file, after the upgrade.
std::vector<std::vector<double>> Upgraded(const Config& layer, const std::vector<Array>& arrays,
                                          const std::string& version = "",
                                          const std::string& backend = "",
                                          const std::string& array_name = "W:0") {
  LayerGroup group;
  for (const Array& array : arrays) group.weights.push_back({array_name, array});
  Config model = Stack({layer});
  const StoredWeights stored = {
      .by_position = std::vector{group}, .keras_version = version, .backend = backend};
  std::vector<std::vector<double>> values;
  for (const auto& [path, array] : ArrangeWeights(model, stored, /*by_name=*/false).weights) {
    values.push_back(Values(array));
  }
  return values;
}

TEST(Upgrade, ReordersKernelsAndFlipsTheanos) {
  const Config planes =
      Layer("Convolution2D",
            "'nb_filter': 2, 'nb_row': 1, 'nb_col': 3, 'dim_ordering': 'th', 'bias': false");
  const Array out_first = Counting({2, 1, 1, 3});
  EXPECT_THAT(Upgraded(planes, {out_first})[0], ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Upgraded(planes, {out_first}, "", "", "W")[0], ElementsAre(2, 5, 1, 4, 0, 3));

  const Config conv = Layer("Conv2D", "'filters': 1, 'use_bias': false");
  const Array kernel = Counting({2, 2, 2, 1});
  EXPECT_THAT(Upgraded(conv, {kernel}, "2.0.8", "theano")[0], ElementsAre(6, 7, 4, 5, 2, 3, 0, 1));
  EXPECT_EQ(Upgraded(conv, {kernel}, "2.0.8", "tensorflow", "W")[0], Values(kernel));
}

TEST(Upgrade, JoinsKeras1sGates) {
  std::vector<Array> arrays;
  for (const float gate : {10.0f, 20.0f, 30.0f, 40.0f}) {
    arrays.insert(arrays.end(),
                  {Counting({2, 1}, gate), Counting({1, 1}, gate + 2), Counting({1}, gate + 3)});
  }
  EXPECT_THAT(Upgraded(Layer("LSTM", "'output_dim': 1"), arrays),
              ElementsAre(ElementsAre(10, 30, 20, 40, 11, 31, 21, 41), ElementsAre(12, 32, 22, 42),
                          ElementsAre(13, 33, 23, 43)));
  arrays.resize(9);
  EXPECT_THAT(Upgraded(Layer("GRU", "'output_dim': 1"), arrays)[2], ElementsAre(13, 23, 33));
}

// The expected values are from tf_keras 2.19's _convert_rnn_weights.
TEST(Upgrade, ConvertsCuDnnWeights) {
  const auto convert = [](const std::string& class_name, int64_t width) {
    return Upgraded(Layer(class_name, "'units': 2"),
                    {Counting({3, width}), Counting({2, width}), Counting({2 * width})}, "2.2.4");
  };
  const auto lstm = convert("CuDNNLSTM", 8);
  EXPECT_THAT(lstm[1], ElementsAre(0, 8, 2, 10, 4, 12, 6, 14, 1, 9, 3, 11, 5, 13, 7, 15));
  EXPECT_THAT(lstm[2], ElementsAre(8, 10, 12, 14, 16, 18, 20, 22));
  EXPECT_THAT(convert("CuDNNGRU", 6)[0],
              ElementsAre(0, 7, 2, 9, 4, 11, 1, 12, 3, 14, 5, 16, 6, 13, 8, 15, 10, 17));
}

TEST(Upgrade, ScalesOldWeightsOnlyForKeras3sHardSigmoid) {
  const Config gru = Layer("GRU", "'units': 1, 'recurrent_activation': 'hard_sigmoid'");
  const std::vector<Array> ones = {Array::Full({1, 3}, 1), Array::Full({1, 3}, 1),
                                   Array::Full({3}, 1)};
  EXPECT_THAT(Upgraded(gru, ones, "2.2.4"), testing::Each(AreNear({1, 1, 1})));

  Config model = {{"class_name", "Sequential"}, {"config", {{"layers", Config::List(1, gru)}}}};
  const auto kernel = [&](const std::string& version) {
    const LayerGroup group = {"gru", {{"W", ones[0]}, {"U", ones[1]}, {"b", ones[2]}}};
    const StoredWeights stored = {.by_position = std::vector{group}, .keras_version = version};
    return Values(ArrangeWeights(model, stored, false).weights.at("layers/gru/cell/vars/0"));
  };
  EXPECT_THAT(kernel("2.2.4"), AreNear({1.2, 1.2, 1}));
  EXPECT_THAT(kernel("3.4.0"), AreNear({1, 1, 1}));
}

// Two layers of one weight each, whose names sort the other way round.
class TwoLayers : public testing::Test {
 protected:
  std::vector<double> State(const std::string& optimizer, const std::string& version,
                            const std::vector<Array>& arrays) {
    model.Set("compile_config", Json("{'optimizer_config': " + optimizer + "}"));
    UpgradeCompileConfig(model, version);
    stored.keras_version = version;
    stored.optimizer.clear();
    for (const Array& array : arrays) stored.optimizer.push_back({"Variable:0", array});
    WeightMap state;
    UpgradeOptimizerState(model, stored, ArrangeWeights(model, stored, false), state, warnings);
    std::vector<double> values;
    for (const auto& [path, array] : state) values.push_back(array.At(0));
    return values;
  }
  static Array Slot(double value) { return Array::Full({1, 1}, value); }

  Config model = Stack({Layer("Dense", "'name': 'z', 'use_bias': false"),
                        Layer("Dense", "'name': 'a', 'use_bias': false")});
  StoredWeights stored = {.by_position = std::vector<LayerGroup>{{"z", {{"z/kernel:0", Slot(1)}}},
                                                                 {"a", {{"a/kernel:0", Slot(2)}}}}};
  Warnings warnings;
};

TEST_F(TwoLayers, GetTheirOptimizerSlotsInEveryOldLayout) {
  const std::string adam = "{'class_name': 'Adam', 'config': {'lr': 0.5, 'decay': 0.0}}";
  std::vector<Array> arrays = {Array::Full({}, 7), Slot(1), Slot(2), Slot(3), Slot(4)};
  EXPECT_THAT(State(adam, "2.0.4", arrays), ElementsAre(7, 0.5, 2, 4, 1, 3));
  arrays.insert(arrays.end(), 2, Array::Zeros({1}));
  EXPECT_THAT(State(adam, "2.2.4", arrays), ElementsAre(7, 0.5, 1, 3, 2, 4));
  EXPECT_THAT(
      State("{'class_name': 'RMSprop', 'config': {'lr': 0.5}}", "2.0.8", {Slot(1), Slot(2)}),
      ElementsAre(0, 0.5, 1, 2));
  EXPECT_THAT(warnings, ElementsAre());
  EXPECT_THAT(State(adam, "2.2.4", {Slot(1)}), ElementsAre());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("afresh")));
}

TEST_F(TwoLayers, KeepTheFormulasOfKerassOwnOldOptimizers) {
  const std::string nadam =
      "{'class_name': 'Nadam', 'config': {'lr': 0.5, 'schedule_decay': 0.004, 'clipnorm': 2}}";
  const auto options = [&] { return model["compile_config"]["optimizer"]["config"]; };
  // The product of the momenta is not stored: after one step it is 0.9 (1 - 0.96^0.004 / 2).
  EXPECT_THAT(State(nadam, "2.2.4", {Array::Full({}, 1), Slot(1), Slot(2), Slot(3), Slot(4)}),
              AreNear({1, 0.5, 1, 3, 2, 4, 0.4500735}));
  EXPECT_EQ(options(),
            Json("{'learning_rate': 0.5, 'legacy_schedule_decay': 0.004, 'global_clipnorm': 2}"));
  State(nadam, "2.2.4-tf", {});
  EXPECT_EQ(options()["clipnorm"], 2);
}

TEST_F(TwoLayers, HaveAccuracyResolvedAgain) {
  model.Set("compile_config", Json(R"({'loss': 'binary_crossentropy', 'metrics': [[{'class_name':
      'MeanMetricWrapper', 'config': {'name': 'accuracy', 'fn': 'categorical_accuracy'}}]]})"));
  UpgradeCompileConfig(model, "2.4.0");
  EXPECT_EQ(model["compile_config"]["metrics"], Json("['accuracy']"));
}

TEST_F(TwoLayers, AreMatchedByPositionUnlessByName) {
  model = Stack({Layer("Dense", "'name': 'a', 'use_bias': false")});
  EXPECT_THAT([&] { ArrangeWeights(model, stored, /*by_name=*/false); },
              Refuses("weights for 2 layers", "has 1"));
  EXPECT_EQ(ArrangeWeights(model, stored, true).weights.at("layers/dense/vars/0").At(0), 2);
}

}  // namespace
}  // namespace kerf::formats
