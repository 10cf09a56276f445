// Fit's options, data sources, callbacks and resuming. The expected numbers are Keras 3.15's.
#include <cmath>
#include <filesystem>
#include <fstream>

#include "formats/file.h"
#include "tests/formats/matchers.h"
#include "tests/training/lines.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Array& X() {
  static const Array x = Ramp(10);
  return x;
}
const Array& Y() {
  static const Array y = Ramp(10, 0.4, 1);
  return y;
}

Ref<Model> SgdLine() {
  return LineModel({.optimizer = optimizers::SGD({.learning_rate = 0.0625}), .loss = "mse"});
}

std::string Scratch(const std::string& name) { return testing::TempDir() + name; }
std::string Content(const std::string& path) {
  return std::string(formats::AsText(formats::ReadFile(path)));
}

std::vector<double> AllWeights(const Model& model) {
  std::vector<double> all;
  for (const Array& weight : model.GetWeights()) {
    std::ranges::copy(Values(weight), std::back_inserter(all));
  }
  return all;
}

// X and Y.
class Rows : public Dataset {
  int64_t size() const override { return 10; }
  Samples Get(std::span<const int64_t> indices) override {
    std::vector<float> x;
    std::vector<float> y;
    for (const int64_t index : indices) {
      x.push_back(X().data<float>()[index]);
      y.push_back(Y().data<float>()[index]);
    }
    return {Array({std::ssize(x), 1}, x), Array({std::ssize(y), 1}, y)};
  }
};

// X and Y in batches of four.
Generator Quarters() {
  return [next = int64_t{0}]() mutable -> std::optional<Samples> {
    const int64_t begin = std::exchange(next, next < 10 ? next + 4 : 0);
    if (begin >= 10) return std::nullopt;
    const int64_t end = std::min<int64_t>(begin + 4, 10);
    return Samples{X().Rows(begin, end), Y().Rows(begin, end)};
  };
}

TEST(Fit, WeighsClasses) {
  const Array labels = Mod(Arange(10), 3).ToArray();
  const FitOptions options = {.epochs = 2,
                              .batch_size = 4,
                              .shuffle = false,
                              .class_weight = {{0, 0.5}, {2, 3}},
                              .verbose = false};
  EXPECT_THAT(SgdLine()->Fit(X(), labels, options).at("loss"), AreNear({1.7952483, 1.0870541}));

  Sequential model({Input({1}), layers::Dense(3, {.kernel_initializer = "zeros"})});
  model.Compile({.loss = losses::CategoricalCrossentropy({.from_logits = true})});
  const Logs logs =
      model.TestOnBatch(X(), OneHot(labels, 3).ToArray(), {.class_weight = options.class_weight});
  EXPECT_NEAR(logs.at("loss"), std::log(3) * (4 * 0.5 + 3 + 3 * 3) / 10, 1e-5);
}

TEST(Fit, CountsEpochsAndValidatesAsAsked) {
  const History history = SgdLine()->Fit(X(), Y(),
                                         {.epochs = 4,
                                          .batch_size = 2,
                                          .validation_data = {{X(), Y()}},
                                          .shuffle = false,
                                          .initial_epoch = 1,
                                          .steps_per_epoch = 5,
                                          .validation_steps = 2,
                                          .validation_batch_size = 3,
                                          .validation_freq = 2,
                                          .verbose = false});
  EXPECT_THAT(history.at("loss"), AreNear({2.7903593, 0.1291377, 0.0221098}));
  EXPECT_THAT(history.at("val_loss"), AreNear({0.0809884, 0.0243193}));
}

TEST(OnBatch, GivesThatBatchsLogs) {
  const Ref<Model> model = SgdLine();
  EXPECT_THAT(model->metrics_names(), ElementsAre());
  EXPECT_NEAR(model->TrainOnBatch(X(), Y()).at("loss"), 6.265, 1e-5);
  EXPECT_NEAR(model->TrainOnBatch(X(), Y(), {.sample_weight = X()}).at("loss"), 4.570798, 1e-5);
  EXPECT_NEAR(model->TestOnBatch(X(), Y()).at("loss"), 1.697857, 1e-5);
  EXPECT_EQ(Values(model->PredictOnBatch(X()).leaf()), Values(model->Predict(X())));

  model->Compile({.loss = "mse", .metrics = {"accuracy", metrics::Recall({.thresholds = {0, 1}})}});
  EXPECT_TRUE(model->TestOnBatch(X(), Y()).contains("recall_1"));
  EXPECT_THAT(model->metrics_names(), ElementsAre("loss", "accuracy", "recall"));
  EXPECT_GT(model->metrics()[0]->Result().ToArray().At(0), 1);
  model->ResetMetrics();
  EXPECT_EQ(model->GetMetricsResult().at("loss"), 0);
}

TEST(Data, DatasetsAndGeneratorsTrainAsArraysDo) {
  const auto train = [](const Data& data, FitOptions options) {
    const Ref<Model> model = SgdLine();
    SetRandomSeed(1);
    options.epochs = 3;
    options.batch_size = 4;
    options.verbose = false;
    return model->Fit(data, options);
  };
  const Samples arrays = {X(), Y()};
  EXPECT_EQ(train(Rows(), {.validation_split = 0.2}), train(arrays, {.validation_split = 0.2}));
  const History plain = train(arrays, {.validation_data = arrays, .shuffle = false});
  EXPECT_EQ(train(Quarters(), {.validation_data = Quarters()}), plain);
  EXPECT_EQ(train({Quarters(), {.prefetch = 0}}, {.validation_data = Rows(), .steps_per_epoch = 3}),
            plain);
  EXPECT_EQ(train(Quarters(), {.steps_per_epoch = 2}),
            train(arrays, {.shuffle = false, .steps_per_epoch = 2}));

  const Ref<Model> model = SgdLine();
  EXPECT_THAT(Values(model->Predict(Quarters())), AreNear(Values(Ramp(10, 0.1))));
  EXPECT_THAT(Values(model->Predict(Rows(), {.batch_size = 3, .steps = 2})),
              AreNear(Values(Ramp(6, 0.1))));
  EXPECT_NEAR(model->Evaluate(Quarters()).at("loss"), 6.265, 1e-5);
}

TEST(Data, ShufflingKeepsRowsTogetherAndDealsEachOnceAnEpoch) {
  // It sees a batch on the host.
  struct Spy : Dynamic<> {
    Arrays Forward(const Arrays& x, const std::vector<Array>& /*weights*/) override {
      std::ranges::copy(Values(x.leaf()), std::back_inserter(seen));
      return x.leaf().Clone();
    }
    std::vector<double> seen;
  };
  const Ref<Spy> spy = Make<Spy>();
  Sequential model({Input({1}), spy, Line()});
  model.Compile({.loss = "mse"});
  const History history =
      model.Fit(Ramp(9, 2), Ramp(9, 1), {.epochs = 2, .batch_size = 4, .verbose = false});
  EXPECT_THAT(history.at("loss"), ElementsAre(0, 0));
  ASSERT_EQ(spy->seen.size(), 18);
  const std::vector first(spy->seen.begin(), spy->seen.begin() + 9);
  const std::vector second(spy->seen.begin() + 9, spy->seen.end());
  EXPECT_NE(first, second);
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(Values(Ramp(9, 2))));
  EXPECT_THAT(second, testing::UnorderedElementsAreArray(first));
}

TEST(Data, AGeneratorsFaultsReachTheCaller) {
  Sequential model({Input({1}), layers::Dense(3, {.activation = "softmax"})});
  model.Compile({.loss = "sparse_categorical_crossentropy"});
  // Gives two good batches, and then whatever `third` does.
  const auto fit = [&](const Generator& third, FitOptions options = {}) {
    options.verbose = false;
    return [&, third, options] {
      model.Fit(
          [&, count = 0]() mutable {
            return count++ < 2 ? Samples{X(), Array::Zeros({10})} : third();
          },
          options);
    };
  };
  const auto nothing = [] { return std::nullopt; };
  EXPECT_THAT(fit([]() -> Samples { throw Error("Disk on fire."); }), Refuses("Disk on fire."));
  EXPECT_THAT(fit([] { return Samples{X(), Array::Full({10}, 3)}; }),
              Refuses("Batch 2", "label 3"));
  EXPECT_THAT(fit([] { return Samples{X(), Array::Zeros({9})}; }), Refuses("y has 9 samples"));
  EXPECT_THAT(fit(nothing, {.epochs = 2}), Refuses("no batch in epoch 2"));
  EXPECT_THAT(fit(nothing, {.validation_split = 0.5}), Refuses("validation_data"));
  EXPECT_THAT(fit(nothing, {.sample_weight = X()}), Refuses("sample_weight"));
  EXPECT_THAT(fit(nothing, {.steps_per_epoch = 0}), Refuses("steps_per_epoch"));
  EXPECT_THAT([&] { model.Fit(nothing); }, Refuses("before it gave a batch"));
}

TEST(Data, TenTimesTheStepsLeavePeakMemoryFlat) {
  constexpr int64_t kBatchKib = 256;
  Sequential model({Input({kBatchKib * 8}), layers::Dense(1)});
  model.Compile({.optimizer = "adam", .loss = "mse"});
  const auto peak_kib_after = [&](int64_t steps) {
    // This sets the peak back to what is resident now, which earlier tests would hide.
    std::ofstream("/proc/self/clear_refs") << "5";
    model.Fit(
        [] { return Samples{Array::Full({32, kBatchKib * 8}, 1), Array::Zeros({32})}; },
        {.callbacks = {callbacks::TerminateOnNaN()}, .steps_per_epoch = steps, .verbose = false});
    const std::string status = Content("/proc/self/status");
    return std::stol(status.substr(status.find("VmHWM:") + 6));
  };
  const int64_t few = peak_kib_after(100);
  const int64_t many = peak_kib_after(1000);
  RecordProperty("peaks_kib", std::to_string(few) + " " + std::to_string(many));
#if !__has_feature(address_sanitizer)  // It holds on to freed memory.
  EXPECT_LT(many - few, 16 * kBatchKib);
#endif
}

TEST(Adapt, FitsALayerOrEachOfAModelsInTurn) {
  const Ref<Layer> alone = layers::Normalization();
  Adapt(alone, Quarters());
  EXPECT_THAT(Values(alone->GetWeights()[0]), AreNear({0.9}));
  EXPECT_THAT(Values(alone->GetWeights()[1]), AreNear({0.33}));
  EXPECT_THAT([] { Adapt(Line("plain"), X()); }, Refuses("\"plain\"", "nothing to adapt"));

  Sequential model({Input({1}), layers::Rescaling(7, 3), layers::Normalization(),
                    layers::Discretization({.num_bins = 2})});
  model.Adapt(Rows(), {.batch_size = 3});
  const std::vector<double> bins = Values(model.Predict(X()));
  EXPECT_THAT(Values(model.GetWeights()[0]), AreNear({7 * 0.9 + 3}));
  EXPECT_THAT(bins, ElementsAre(0, 0, 0, 0, testing::_, testing::_, 1, 1, 1, 1));
}

// Steps up the gradient, and reports how steep it is.
class Climber : public Model {
  Tensor Call(const Tensor& x) override { return x * slope_; }
  void TrainStep(const Batch& batch) override {
    const Tensor gradient = Grad(Measure(batch, Apply(batch.x)), slope_);
    optimizer()->Apply({-gradient}, {slope_});
    Report("gradient", gradient);
  }
  Tensors PredictStep(const Tensors& x) override { return Apply(x).leaf() + 100; }

  Variable slope_ = AddWeight("slope", {}, "ones");
};

TEST(Steps, CanBeOverridden) {
  Climber model;
  model.Compile({.optimizer = optimizers::SGD({.learning_rate = 0.5}), .loss = "mse"});
  const History history = model.Fit(Ramp(1, 0, 1), Ramp(1), {.epochs = 2, .verbose = false});
  EXPECT_EQ(history, (History{{"loss", {1, 4}}, {"gradient", {2, 4}}}));
  EXPECT_EQ(model.Predict(Ramp(1, 0, 1)).At(0), 104);
}

class Diary : public Callback {
 public:
  std::string text;

 private:
  void Note(const std::string& word, int64_t number) {
    text += word + std::to_string(number) + ' ';
  }
  void OnTrainBegin() override { Note("train", params().steps.value()); }
  void OnTrainEnd(const Logs& logs) override { Note("end", std::ssize(logs)); }
  void OnEpochBegin(int64_t epoch) override { Note("epoch", epoch); }
  void OnEpochEnd(int64_t epoch, Logs& /*logs*/) override { Note("done", epoch); }
  void OnTrainBatchBegin(int64_t batch) override { Note("step", batch); }
  void OnTrainBatchEnd(int64_t /*batch*/) override {
    if (params().epoch == 1) model().StopTraining();
  }
  void OnTestBatchEnd(int64_t batch) override { Note("test", batch); }
  void OnPredictBatchEnd(int64_t batch) override { Note("predict", batch); }
};

TEST(Callbacks, RunInKerassOrder) {
  Diary diary;
  const Ref<Model> model = SgdLine();
  model->Fit(X(), Y(),
             {.epochs = 5,
              .batch_size = 4,
              .callbacks = {diary},
              .validation_split = 0.2,
              .verbose = false});
  model->Predict(X(), {.callbacks = {diary}});
  EXPECT_EQ(diary.text,
            "train2 epoch0 step0 step1 test0 done0 epoch1 step0 test0 done1 end2 predict0 ");
}

// Puts a made-up "score" in the logs.
Ref<Callback> Scores() {
  return callbacks::LambdaCallback({.on_epoch_end = [](int64_t epoch, Logs& logs) {
    logs["score"] = epoch < 6 ? std::vector{5.0, 4.0, 4.5, 3.95, 4.2, 3.0}[epoch] : 3.5;
  }});
}

History FitWith(Model& model, const Ref<Callback>& callback, int64_t epochs = 12) {
  return model.Fit(
      X(), Y(),
      {.epochs = epochs, .callbacks = {Scores(), callback}, .shuffle = false, .verbose = false});
}

TEST(Callbacks, EarlyStoppingStopsWhereKerasDoes) {
  std::pair<callbacks::EarlyStoppingOptions, size_t> cases[] = {
      {{}, 3},
      {{.patience = 2}, 8},
      {{.min_delta = 0.1, .patience = 2}, 4},
      {{.patience = 3, .baseline = 3.9}, 3},
      {{.patience = 1, .start_from_epoch = 4}, 7},
  };
  const Ref<Model> model = SgdLine();
  for (auto& [options, epochs] : cases) {
    options.monitor = "score";
    options.mode = "min";
    EXPECT_EQ(FitWith(*model, callbacks::EarlyStopping(options)).at("loss").size(), epochs);
  }
  EXPECT_THAT([&] { FitWith(*model, callbacks::EarlyStopping({.monitor = "score"})); },
              Refuses("\"score\"", "\"min\" or \"max\""));
}

TEST(Callbacks, KeepTheBestWeights) {
  const Ref<Model> six_epochs = SgdLine();
  FitWith(*six_epochs, Scores(), 6);
  const Ref<Model> stopped = SgdLine();
  FitWith(*stopped,
          callbacks::EarlyStopping(
              {.monitor = "score", .patience = 3, .mode = "min", .restore_best_weights = true}));
  EXPECT_EQ(AllWeights(*stopped), AllWeights(*six_epochs));

  FitWith(*SgdLine(),
          callbacks::ModelCheckpoint(Scratch("best/{epoch:02d}-{score:.1f}.keras"),
                                     {.monitor = "score", .save_best_only = true, .mode = "min"}));
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(Scratch("best")))
    names.push_back(entry.path().filename());
  EXPECT_THAT(names, testing::UnorderedElementsAre("01-5.0.keras", "02-4.0.keras", "04-4.0.keras",
                                                   "06-3.0.keras"));
  EXPECT_EQ(AllWeights(*LoadModel(Scratch("best/06-3.0.keras"))), AllWeights(*six_epochs));
  EXPECT_THAT([&] { FitWith(*stopped, callbacks::ModelCheckpoint(Scratch("{typo}.keras"))); },
              Refuses("{typo}", "epoch, loss, score"));
}

TEST(Callbacks, KnowWhichWayAMetricImproves) {
  for (const char* monitor : {"mae", "r2_score", "loss"}) {
    const Ref<Model> model =
        LineModel({.optimizer = "sgd", .loss = "mse", .metrics = {"mae", "r2_score"}});
    EXPECT_EQ(FitWith(*model, callbacks::EarlyStopping({.monitor = monitor}), 4).at("loss").size(),
              4);
  }
}

TEST(Callbacks, SetTheLearningRate) {
  const Ref<Callback> reducer = callbacks::ReduceLROnPlateau({.monitor = "score",
                                                              .factor = 0.5,
                                                              .patience = 1,
                                                              .mode = "min",
                                                              .min_delta = 0.1,
                                                              .cooldown = 2,
                                                              .min_lr = 0.005});
  EXPECT_THAT(FitWith(*SgdLine(), reducer).at("learning_rate"),
              AreNear({0.0625, 0.0625, 0.0625, 0.03125, 0.03125, 0.015625, 0.015625, 0.0078125,
                       0.0078125, 0.005, 0.005, 0.005}));
  const auto freeze = [](int64_t epoch, double rate) { return epoch == 0 ? rate : 0; };
  const History history = FitWith(*SgdLine(), callbacks::LearningRateScheduler(freeze), 3);
  EXPECT_THAT(history.at("learning_rate"), ElementsAre(0.0625, 0, 0));
  EXPECT_EQ(history.at("loss")[1], history.at("loss")[2]);
}

TEST(Callbacks, TerminateOnNaNStopsAtThatStep) {
  const Ref<Model> model = SgdLine();
  const Array x({4, 1}, {0.0f, NAN, 0.0f, 0.0f});
  testing::internal::CaptureStderr();
  model->Fit(
      x, Ramp(4),
      {.epochs = 3, .batch_size = 1, .callbacks = {callbacks::TerminateOnNaN()}, .shuffle = false});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("step 2 of epoch 1"));
  EXPECT_EQ(model->optimizer()->iterations(), 2);
}

TEST(Callbacks, CsvLoggerAppendsAndKeepsTextAsText) {
  const Ref<Model> model = LineModel({.loss = "mse"});
  const Ref<Callback> odd = callbacks::LambdaCallback(
      {.on_epoch_end = [](int64_t, Logs& logs) { logs = {{"=a,b", 0.5}}; }});
  for (const int64_t epoch : {0, 1}) {
    model->Fit(X(), Y(),
               {.epochs = epoch + 1,
                .callbacks = {odd, callbacks::CSVLogger(Scratch("log.csv"), {.append = true})},
                .initial_epoch = epoch,
                .verbose = false});
  }
  EXPECT_EQ(Content(Scratch("log.csv")), "epoch,\"'=a,b\",\"val_=a,b\"\n0,0.5,NA\n1,0.5,NA\n");
}

class Resuming : public testing::TestWithParam<std::tuple<int, std::optional<int64_t>>> {
 protected:
  struct Result {
    History history;
    std::vector<double> weights;
    std::string log;
  };

  // A run in which `trouble` is called after each step.
  Result Train(uint64_t seed, const std::function<void(Model&)>& trouble) const {
    const auto [source, save_freq] = GetParam();
    SetRandomSeed(seed);
    Sequential model({Input({1}), layers::Dense(4), layers::BatchNormalization(),
                      layers::Dropout(0.5), layers::Dense(1)});
    model.set_runtime_options({.backend = Backend::kReference});
    model.Compile(
        {.optimizer = optimizers::Adam({.use_ema = true}), .loss = "mse", .metrics = {"auc"}});
    const Callbacks list = {
        callbacks::BackupAndRestore(Scratch("backup"), {.save_freq = save_freq}),
        Scores(),
        callbacks::LearningRateScheduler([](int64_t, double rate) { return rate * 1.5; }),
        callbacks::ReduceLROnPlateau({.monitor = "score", .patience = 1, .mode = "min"}),
        callbacks::EarlyStopping({.monitor = "score",
                                  .min_delta = 0.1,
                                  .patience = 3,
                                  .mode = "min",
                                  .restore_best_weights = source == 0}),
        callbacks::CSVLogger(Scratch("resumed.csv")),
        callbacks::LambdaCallback({.on_train_batch_end = [&](int64_t) { trouble(model); }})};
    const Data sources[] = {Samples{X(), Y()}, Rows(), Quarters()};
    const History history = model.Fit(
        sources[source], {.epochs = 9,
                          .batch_size = 4,
                          .callbacks = list,
                          .validation_data = Rows(),
                          .steps_per_epoch = source == 1 ? std::optional(4) : std::nullopt,
                          .verbose = false});
    return {history, AllWeights(model), Content(Scratch("resumed.csv"))};
  }
};

TEST_P(Resuming, EndsAsAnUnbrokenRunDoes) {
  const Result unbroken = Train(1, [](Model&) {});
  const auto crash = [](Model& model) {
    if (model.optimizer()->iterations() == 8) throw Error("Power cut.");
  };
  const auto interrupt = [](Model& model) {
    if (model.optimizer()->iterations() == 11) model.Interrupt();
  };
  EXPECT_THAT([&] { Train(1, crash); }, Refuses("Power cut."));
  EXPECT_THROW(Train(2, interrupt), Interrupted);
  const Result resumed =
      Train(3, [](Model& model) { ASSERT_GT(model.optimizer()->iterations(), 11); });
  EXPECT_EQ(resumed.history, unbroken.history);
  EXPECT_EQ(resumed.weights, unbroken.weights);
  EXPECT_EQ(resumed.log, unbroken.log);
  EXPECT_FALSE(fs::exists(Scratch("backup")));
}

INSTANTIATE_TEST_SUITE_P(Sources, Resuming,
                         testing::Combine(testing::Range(0, 3), testing::Values(std::nullopt, 5)));

TEST(Backups, OfAnotherRunAreRefused) {
  const Callbacks list = {
      callbacks::BackupAndRestore(Scratch("kept"), {.delete_checkpoint = false})};
  SgdLine()->Fit(X(), Y(), {.callbacks = list, .verbose = false});
  EXPECT_THAT([&] { SgdLine()->Fit(X(), Y(), {.batch_size = 2, .callbacks = list}); },
              Refuses("kept/backup.npz", "5 batches of 2", "delete it"));
  EXPECT_THAT([&] { LineModel({.loss = "mse"})->Fit(X(), Y(), {.callbacks = list}); },
              Refuses("another model"));
  EXPECT_THAT([&] { SgdLine()->Fit(X(), X(), {.callbacks = list}); }, Refuses("training targets"));
  SgdLine()->Fit(X(), Y(), {.callbacks = list, .verbose = false});  // Its layers' names differ.
}

TEST(Backups, OfAnInterruptInValidationKeepTheEpochsLogs) {
  struct Interrupter : Callback {
    void OnTestBatchEnd(int64_t /*batch*/) override { model().Interrupt(); }
  };
  FitOptions options = {.epochs = 2,
                        .batch_size = 4,
                        .callbacks = {callbacks::BackupAndRestore(Scratch("validating"))},
                        .validation_data = {{Y(), X()}},
                        .shuffle = false,
                        .verbose = false};
  const History unbroken = SgdLine()->Fit(X(), Y(), options);
  options.callbacks.push_back(Make<Interrupter>());
  EXPECT_THAT([&] { SgdLine()->Fit(X(), Y(), options); }, Refuses("0 epochs and 3 steps"));
  options.callbacks.pop_back();
  EXPECT_EQ(SgdLine()->Fit(X(), Y(), options), unbroken);
}

}  // namespace
}  // namespace kerf
