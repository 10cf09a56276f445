// Runs the `kerf` binary as a user does. The conformance cases check its numbers against Keras.
#include "kerf/kerf.h"
#include "tests/cli/kerf_command.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// Each test has a folder with data.npz, and with model.keras, which sums its two inputs.
class Cli : public KerfCommand {
 protected:
  void SetUp() override {
    Sequential model({Input({2}, {.name = "pair"}),
                      layers::Dense(1, {.weights = {Array::Full({2, 1}, 1), Array::Zeros({1})},
                                        .name = "sum"})});
    model.Save("uncompiled.keras");
    model.Compile({.optimizer = "sgd", .loss = "mse", .metrics = {"mae"}});
    model.Save("model.keras");
    SaveNpz("data.npz", {{"x0", x}, {"y0", Array({3}, {1.0f, 5.0f, 12.0f})}});
  }

  std::vector<double> Predict(const std::string& arguments) const {
    Succeed("run --output out.npz " + arguments);
    return Values(LoadNpz("out.npz").at("y0"));
  }

  const Array x = Array({3, 2}, {0.0, 1.0, 2.0, 3.0, 4.0, 5.0});
};

TEST_F(Cli, RunTakesInputsByNumberOrName) {
  SaveNpz("named.npz", {{"pair", x}});
  EXPECT_THAT(Predict("model.keras --input data.npz --batch-size 2"), ElementsAre(1, 5, 9));
  EXPECT_THAT(Predict("model.keras --input named.npz --backend reference --threads 1"),
              ElementsAre(1, 5, 9));
}

TEST_F(Cli, EvaluatePrintsTheLogs) {
  EXPECT_EQ(Succeed("evaluate model.keras --data data.npz"), "loss: 3\nmae: 1\n");
  EXPECT_EQ(Succeed("evaluate uncompiled.keras --data data.npz --loss mae --metric mse --json"),
            "{\"loss\": 1.0, \"mse\": 3.0}\n");
}

TEST_F(Cli, TrainTakesOverridesAndWritesItsHistory) {
  const Outcome outcome = Kerf(
      "train model.keras --data data.npz --validation-data data.npz --output model.keras "
      "--history history.json --epochs 2 --optimizer adam --learning-rate 0.0625");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("Epoch 2/2"));
  const Config history = Config::FromJson(Content("history.json"));
  EXPECT_EQ(history["loss"][0], Config(3));
  EXPECT_NEAR(history["loss"][1].As<double>(), history["val_loss"][0].As<double>(), 1e-5);
  const Ref<Optimizer> optimizer = LoadModel("model.keras")->optimizer();
  EXPECT_EQ(optimizer->class_name(), "Adam");
  EXPECT_EQ(optimizer->learning_rate(), 0.0625);
  EXPECT_EQ(optimizer->iterations(), 2);
}

TEST_F(Cli, ConvertSplitsAModelAndJoinsItAgain) {
  Succeed("convert model.keras --output model.json");
  Succeed("convert model.keras --output model.weights.h5");
  Succeed("convert model.json --weights model.weights.h5 --output joined.keras");
  EXPECT_THAT(Predict("joined.keras --input data.npz"), ElementsAre(1, 5, 9));
  EXPECT_THAT(Succeed("summary model.json"), HasSubstr("sum (Dense)"));
}

TEST_F(Cli, IrShowsInferenceOrATrainingStep) {
  const std::string inference = Succeed("ir model.keras --after trace --batch 7");
  EXPECT_THAT(inference, HasSubstr("[7,2]"));
  EXPECT_THAT(inference, Not(HasSubstr("learning_rate")));
  EXPECT_THAT(Succeed("ir model.keras --after trace --train"), HasSubstr("learning_rate"));
  EXPECT_THAT(Succeed("ir model.keras"), HasSubstr("sum"));
}

TEST_F(Cli, BenchReportsItsFigures) {
  for (const std::string mode : {"", " --train"}) {
    const Config report = Config::FromJson(
        Succeed("bench model.keras --batch 4 --threads 2 --seconds 0.01 --json" + mode));
    for (const char* key : {"median_ms", "compile_ms", "peak_rss_mib", "calls"}) {
      EXPECT_GT(report.Get<double>(key), 0) << key;
    }
  }
}

TEST_F(Cli, FreeAxesTakeTheirSizesFromAFlag) {
  Sequential({Input({kNone, 2}), layers::Dense(1)}).Save("free.keras");
  EXPECT_THAT(Kerf("ir free.keras").err, HasSubstr("--shape x0="));
  EXPECT_THAT(Succeed("ir free.keras --after trace --shape x0=None,9,2 --train --loss mse"),
              HasSubstr("[1,9,2]"));
}

TEST_F(Cli, BadInputGivesOneLineAndStatusOneAndLeavesNothing) {
  Succeed("convert model.keras --output model.json");
  std::string json = Content("model.json");
  formats::ReplaceFile("alien.json", json.replace(json.find("\"Dense\""), 7, "\"Alien\""));
  formats::ReplaceFile("cut.keras", Content("model.keras").substr(0, 2000));
  formats::ReplaceFile("cut.npz", Content("data.npz").substr(0, 200));
  formats::ReplaceFile("old.npz", "precious");
  SaveNpz("misnamed.npz", {{"features", x}});
  SaveNpz("wide.npz", {{"x0", x.Reshape({2, 3})}});
  SaveNpz("empty.npz", {{"x0", x.Rows(0, 0)}});
  SaveNpz("unlabelled.npz", {{"x0", x}});
  SaveNpz("uneven.npz", {{"x0", x}, {"y0", Array::Zeros({2})}});
  Sequential({Input({2}), layers::Dense(5)}).SaveWeights("other.weights.h5");
  const auto count_files = [] { return std::distance(fs::directory_iterator("."), {}); };
  const auto files = count_files();

  const std::string run = "run --output old.npz ";
  const std::string train = "train --output new.keras --history new.json ";
  const std::pair<std::string, const char*> cases[] = {
      {run + "absent.keras --input data.npz", "\"absent.keras\". No such file"},
      {run + "cut.keras --input data.npz", "truncated"},
      {run + "data.npz --input data.npz", "not a .keras"},
      {run + "model.json --input data.npz", "no weights"},
      {run + "model.json --input data.npz --weights other.weights.h5", "(2, 5)"},
      {run + "model.keras --input cut.npz", "\"cut.npz\""},
      {run + "model.keras --input misnamed.npz", "no array \"x0\" or \"pair\""},
      {run + "model.keras --input wide.npz",
       "(2, 3), but the model's input \"pair\" takes (None, 2)"},
      {run + "model.keras --input empty.npz", "no samples"},
      {"run model.keras --input data.npz --output no/out.npz", "Cannot write \"no/out.npz\""},
      {train + "model.keras --data unlabelled.npz", "no array \"y0\""},
      {train + "model.keras --data uneven.npz", "2 samples, but \"x0\" has 3"},
      {train + "uncompiled.keras --data data.npz", "--loss"},
      {train + "model.keras --data data.npz --optimizer magic", "\"magic\""},
      {train + "model.keras --data data.npz --loss sparse_categorical_crossentropy --from-logits",
       "label 1"},
      {"train model.keras --data data.npz --output new.keras --history no/h.json", "no/h.json"},
      {"train model.keras --data data.npz --output new.h5", ".keras"},
      {"convert model.keras --output new.tflite", ".weights.h5"},
      {"ir alien.json", "Alien"},
      {"ir model.keras --after magic", "trace"},
      {"ir model.keras --shape x0=None,two", "\"two\""},
      {"ir model.keras --shape x7=1,2", "x7"},
      {"summary model.keras >/dev/full", "standard output"},
  };
  for (const auto& [arguments, phrase] : cases) {
    SCOPED_TRACE(arguments);
    const Outcome outcome = Kerf(arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(phrase));
    EXPECT_THAT(outcome.err, testing::MatchesRegex("kerf: [^\n]+\n"));
    EXPECT_EQ(count_files(), files);
    EXPECT_EQ(Content("old.npz"), "precious");
  }
}

TEST_F(Cli, PluginsAndCutsGetRoundLayers) {
  fs::copy(home / "tests/cli/plugin.so", "plugin.so");
  EXPECT_THAT(Predict("model.keras --input data.npz --plugin plugin.so"), ElementsAre(1, 3, 5));
  EXPECT_THAT(Kerf("summary model.keras --plugin data.npz").err,
              HasSubstr("Cannot load the plugin"));
  EXPECT_EQ(Predict("model.keras --input data.npz --outputs pair"), Values(x));
  EXPECT_THAT(Succeed("summary model.keras --inputs pair=7,2,sum --outputs sum"),
              HasSubstr("(None, 1)"));
  EXPECT_THAT(Succeed("summary model.keras --inputs pair=7,2"), HasSubstr("(7, 1)"));
  EXPECT_THAT(Kerf("summary model.keras --inputs pair=").err, HasSubstr("no shape"));
}

TEST_F(Cli, BadUsageGivesStatusTwo) {
  for (const char* arguments : {"", "fly", "run", "run model.keras --input data.npz",
                                "summary model.keras --colour", "summary model.keras model.keras",
                                "ir model.keras --backend abacus", "ir model.keras --threads 0",
                                "bench model.keras --batch -1", "bench model.keras --batch x"}) {
    const Outcome outcome = Kerf(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
    EXPECT_THAT(outcome.err, HasSubstr("--help")) << arguments;
  }
  EXPECT_THAT(Succeed("train --help"), HasSubstr("--epochs"));
}

}  // namespace
}  // namespace kerf
