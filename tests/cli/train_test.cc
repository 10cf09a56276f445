// `kerf train` on tables and images, under signals, and under mpirun.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "kerf/kerf.h"
#include "tests/cli/kerf_command.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
namespace L = layers;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

std::vector<double> WeightsIn(const std::string& path) {
  std::vector<double> all;
  for (const Array& weight : LoadModel(path)->GetWeights()) {
    std::ranges::copy(Values(weight), std::back_inserter(all));
  }
  return all;
}

class Train : public KerfCommand {
 protected:
  Train() { SetRandomSeed(1); }

  void Refuse(const std::string& arguments, const char* phrase) const {
    const Outcome outcome = Kerf(arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(phrase)) << arguments;
  }

  // model.keras and data.npz, for a run in which every step depends on the random state.
  static void WriteNoisyRun() {
    Sequential model(
        {Input({4}), L::Dense(8), L::BatchNormalization(), L::Dropout(0.3), L::Dense(1)});
    model.Compile({.optimizer = "adam", .loss = "mse"});
    model.Save("model.keras");
    SaveNpz("data.npz",
            {{"x0", RandomNormal({2001, 4}).ToArray()}, {"y0", RandomNormal({2001}).ToArray()}});
  }

  // Starts a command, calls `strike` with its process once `path` exists, and returns its status.
  int Disturb(const std::string& command, const std::string& path,
              const std::function<void(pid_t)>& strike) const {
    const std::string script = "exec " + command;
    const pid_t child = fork();
    if (child == 0) _exit(execl("/bin/sh", "sh", "-c", script.c_str(), nullptr));
    int status = 0;
    while (!fs::exists(path)) {
      if (waitpid(child, &status, WNOHANG) == child) {
        ADD_FAILURE() << "It ended too soon.\n" << Content("../err");
        return status;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    strike(child);
    waitpid(child, &status, 0);
    return status;
  }

  // The toolchain's, which is beside the libraries that this test is linked with.
  static std::string Mpirun(int ranks) {
    Dl_info library{};
    dladdr(dlsym(RTLD_DEFAULT, "zip_open"), &library);
    // Open MPI leaks, from modules that are gone by the time a sanitizer could name them.
    return fmt::format(
        "env TMPDIR=/tmp HOME=. ASAN_OPTIONS=detect_leaks=0 '{}/../bin/mpirun' -n {} "
        "--allow-run-as-root --oversubscribe "
        "--bind-to none --mca btl self,sm --mca mpi_yield_when_idle 1",
        fs::path(library.dli_fname).parent_path().string(), ranks);
  }
};

TEST_F(Train, AFileWithALossAndNoOptimizerGetsRmsprop) {
  WriteNoisyRun();
  const Ref<Model> model = LoadModel("model.keras");
  model->CompileFromConfig({{"optimizer", nullptr}, {"loss", "mse"}});
  model->Save("bare.keras");
  Succeed("train bare.keras --data data.npz --output out.keras --quiet");
  EXPECT_EQ(LoadModel("out.keras")->optimizer()->class_name(), "RMSprop");
}

TEST_F(Train, ATableTrainsAJsonConfigAndItsNamesStayWithTheModel) {
  formats::ReplaceFile("model.json",
                       Sequential({Input({2}), L::Dense(3, {.activation = "softmax"})}).ToJson());
  formats::ReplaceFile("pets.csv", "id,size,kind,fur\n1,1,cat,1\n2,1,\"=fish\",-1\n3,-1,dog,0\n");
  formats::ReplaceFile("new.csv", "fur;size\n0;-1\n-1;1\n");
  const std::string train = "train model.json --data pets.csv --output pets.keras --quiet ";
  for (const std::string loss : {"categorical_crossentropy", "sparse_categorical_crossentropy"}) {
    Succeed(train +
            "--target kind --ignore id --optimizer sgd --learning-rate 1 --epochs 30 "
            "--class-weight dog=2 --metric accuracy --loss " +
            loss);
    EXPECT_THAT(Succeed("run pets.keras --input new.csv --output -"),
                MatchesRegex("class,'=fish,cat,dog\ndog,[^\n]*\n'=fish,[^\n]*\n"));
  }
  EXPECT_THAT(LoadModel("pets.keras")->names.features, ElementsAre("size", "fur"));
  formats::ReplaceFile("dogs.csv", "kind,fur,size\ndog,0,-1\n");
  EXPECT_THAT(Succeed("evaluate pets.keras --data dogs.csv --target kind"),
              HasSubstr("accuracy: 1\n"));

  const std::string sparse = train + "--loss sparse_categorical_crossentropy ";
  Refuse(sparse, "--target");
  Refuse(sparse + "--target kind --feature id --feature size --feature fur",
         "3 columns of features");
  Refuse(sparse + "--target id --ignore kind", "Line 4 of \"pets.csv\" has the label 3");
  Refuse(sparse + "--target kind --ignore id --class-weight cow=2", "cow=2");
  Refuse(train + "--loss mse --target id --ignore kind", "Give a --target for each");
  Refuse("train model.json --data dogs.csv --target kind --loss mse --output o.keras", "--class");
  Refuse("run pets.keras --input new.csv --output - --empty drop", "line up");
  Refuse("run pets.keras --input pets.keras --output - --no-header", "--no-header is for CSV");
}

TEST_F(Train, AFolderOfImagesTrainsAndAPhotoIsNamed) {
  for (const auto& [kind, file] : {std::pair("ramp", "rgb.png"), {"flag", "halves.jpg"}}) {
    fs::create_directories(fs::path("images") / kind);
    for (const std::string copy : {"a_", "b_", "c_", ".hidden_"}) {
      fs::copy_file(home / "tests/formats/data" / file, fs::path("images") / kind / (copy + file));
    }
  }
  formats::ReplaceFile("images/flag/notes.txt", "Not an image.");
  const ImageFolder folder("images");
  ASSERT_EQ(folder.size(), 6);
  EXPECT_EQ(folder.path(4), "images/flag/c_halves.jpg");
  EXPECT_EQ(folder.path(5), "images/ramp/c_rgb.png");
  EXPECT_EQ(ImageFolder("images", {.class_names = {"ramp"}}).size(), 3);
  EXPECT_THAT([] { ImageFolder("images", {.class_names = {"ramp", "flog"}}); }, Refuses("flag"));

  Sequential({Input({4, 4, 3}), L::Rescaling(1.0 / 255), L::Flatten(),
              L::Dense(1, {.activation = "sigmoid"})})
      .Save("model.keras");
  const std::string train =
      "train model.keras --data images --output out.keras --loss bce --quiet ";
  Succeed(train +
          "--learning-rate 0.1 --epochs 9 --batch-size 3 --validation-split 0.3 --tensorboard logs "
          "--csv-log log.csv");
  EXPECT_THAT(Content("log.csv"), testing::StartsWith("epoch,loss,val_loss\n0,"));
  EXPECT_TRUE(fs::exists("logs/validation"));
  EXPECT_THAT(Succeed("run out.keras --input images/ramp/a_rgb.png --output -"),
              testing::StartsWith("file,class,ramp\nimages/ramp/a_rgb.png,ramp,0."));
  Succeed("run out.keras --input images --output all.npy --batch-size 4");
  EXPECT_THAT(Values(LoadNpy("all.npy")), AreNear({0, 0, 0, 1, 1, 1}, 0.4));

  formats::ReplaceFile("images/flag/broken.png", "\x89PNG");
  Refuse(train, "images/flag/broken.png");
}

TEST_F(Train, TakesArraysFromTwoFilesAndSavesNoModelThatDiverged) {
  WriteNoisyRun();
  const NamedArrays arrays = LoadNpz("data.npz");
  SaveNpy("x.npy", arrays.at("x0"));
  SaveNpy("y.npy", arrays.at("y0"));
  EXPECT_EQ(Succeed("evaluate model.keras --data x.npy --labels y.npy"),
            Succeed("evaluate model.keras --data data.npz"));
  Refuse("evaluate model.keras --data x.npy", "--labels");
  SaveNpy("y.npy", Array::Full({2001}, NAN));
  Refuse("train model.keras --data x.npy --labels y.npy --output out.keras", "nothing is saved");
  EXPECT_FALSE(fs::exists("out.keras"));
}

TEST_F(Train, ALoadedDropoutDropsAtItsRateInFitAlone) {
  Sequential model({Input({1000}), L::Dropout(0.3), L::PReLU()});
  model.Compile({.loss = "mae"});
  model.Save("model.keras");
  // A dropped input is off by its whole value, and a kept one is right.
  SaveNpz("data.npz", {{"x0", Array::Full({100, 1000}, 0.7)}, {"y0", Array::Full({100, 1000}, 1)}});
  Succeed("train model.keras --data data.npz --output out.keras --history h.json --seed 1");
  EXPECT_NEAR(Config::FromJson(Content("h.json"))["loss"][0].As<double>(), 0.3, 0.005);
  Succeed("run out.keras --input data.npz --output y.npy");
  EXPECT_THAT(Values(LoadNpy("y.npy")), testing::Each(0.7f));
}

constexpr char kLongRun[] =
    "train model.keras --data data.npz --epochs 30 --batch-size 4 --threads 1 --quiet ";

TEST_F(Train, GoesOnExactlyAfterSigkillOrCtrlC) {
  WriteNoisyRun();
  const std::string train = kLongRun + std::string("--seed 5 --history h.json ");
  Succeed(train + "--output unbroken.keras");
  const std::string history = Content("h.json");

  const std::string killed = train + "--output killed.keras --backup-every 1234";
  const int death = Disturb(CommandLine(killed), "killed.backup/backup.npz",
                            [](pid_t process) { kill(process, SIGKILL); });
  EXPECT_EQ(WTERMSIG(death), SIGKILL);
  Succeed(killed);
  EXPECT_EQ(WeightsIn("killed.keras"), WeightsIn("unbroken.keras"));
  EXPECT_EQ(Content("h.json"), history);
  EXPECT_FALSE(fs::exists("killed.backup"));

  // Another seed makes the same weights only if the run does go on from its backup.
  const int stop = Disturb(CommandLine(train + "--output stopped.keras --csv-log log.csv"),
                           "log.csv", [](pid_t process) { kill(process, SIGINT); });
  EXPECT_EQ(WEXITSTATUS(stop), 128 + SIGINT);
  EXPECT_THAT(Content("../err"), HasSubstr("with --resume"));
  EXPECT_FALSE(fs::exists("stopped.keras"));
  EXPECT_GT(LoadModel("stopped.interrupted.keras")->optimizer()->iterations(), 500);
  Succeed(kLongRun + std::string("--seed 6 --output stopped.keras --resume"));
  EXPECT_EQ(WeightsIn("stopped.keras"), WeightsIn("unbroken.keras"));
}

// Its gradients fill two buckets, and its losses are a mean over unmasked steps and a sum.
TEST_F(Train, RanksEndAsOneProcessDoes) {
  const Tensor x = Input({3, 4});
  const Tensor hidden = L::Dense(600, {.activation = "tanh"})(
      L::Dense(600, {.activation = "tanh", .kernel_regularizer = "l2"})(x));
  Model model(x, {L::Dense(3, {.activation = "softmax", .name = "tags"})(hidden),
                  L::Dense(1, {.name = "sizes"})(hidden)});
  model.Compile({.optimizer = optimizers::SGD(
                     {.learning_rate = 0.002, .momentum = 0.9, .global_clipnorm = 5}),
                 .loss = {losses::SparseCategoricalCrossentropy({.ignore_class = 0}),
                          losses::MeanSquaredError({.reduction = "sum"})},
                 .metrics = {{"accuracy"}, {"r2_score"}}});
  model.Save("model.keras");
  // In batches of 7, the last has one sample, so a rank is idle.
  SaveNpz("data.npz", {{"x0", RandomNormal({22, 3, 4}).ToArray()},
                       {"y0", Floor(RandomUniform({22, 3}, 0, 3)).ToArray()},
                       {"y1", RandomNormal({22, 3, 1}).ToArray()}});
  const std::string train =
      "train model.keras --data data.npz --validation-data data.npz --epochs 2 --batch-size 7 "
      "--seed 3 --threads 1 --distribute ";
  Succeed(train + "--output one.keras --history one.json");
  const Outcome outcome = Kerf(train + "--output two.keras --history two.json", Mpirun(2));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, MatchesRegex("Epoch 1/2[^\n]*\nEpoch 2/2[^\n]*\n"));
  EXPECT_THAT(WeightsIn("two.keras"), AreNear(WeightsIn("one.keras"), 1e-6));
  const Config one = Config::FromJson(Content("one.json"));
  const Config two = Config::FromJson(Content("two.json"));
  for (const auto& [key, values] : one.members()) {
    EXPECT_THAT(two.Get<std::vector<double>>(key), AreNear(values.As<std::vector<double>>(), 1e-4))
        << key;
  }
}

TEST_F(Train, AJobEndsWhenARankDiesAndResumesFromItsBackup) {
  WriteNoisyRun();
  const std::string train =
      "train model.keras --data data.npz --epochs 12 --batch-size 16 --threads 1 --quiet "
      "--distribute --resume ";
  Succeed(train + "--seed 5 --output unbroken.keras", Mpirun(2));

  const std::string noting_ids =
      Mpirun(2) + " sh -c 'echo $$ >rank$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"'";
  const int status = Disturb(CommandLine(train + "--seed 5 --output killed.keras", noting_ids),
                             "killed.backup/backup.npz",
                             [](pid_t /*mpirun*/) { kill(std::stoi(Content("rank1")), SIGKILL); });
  EXPECT_NE(status, 0);
  EXPECT_FALSE(fs::exists("killed.keras"));
  Succeed(train + "--seed 6 --output killed.keras", Mpirun(2));
  EXPECT_EQ(WeightsIn("killed.keras"), WeightsIn("unbroken.keras"));
}

TEST_F(Train, RanksWithOtherRowsOrLabelsAreRefused) {
  WriteNoisyRun();
  for (const auto& [key, trait] : {std::pair("x0", "inputs"), {"y0", "targets"}}) {
    NamedArrays arrays = LoadNpz("data.npz");
    SaveNpz("data0", arrays);
    arrays[key].data<float>()[1234] += 1;
    SaveNpz("data1", arrays);
    const Outcome outcome =
        Kerf("train model.keras --distribute --output out.keras",
             Mpirun(2) + " sh -c 'exec \"$0\" \"$@\" --data data$OMPI_COMM_WORLD_RANK'");
    EXPECT_THAT(outcome.err,
                HasSubstr(fmt::format("differs from rank 0 in its training {}", trait)));
    EXPECT_FALSE(fs::exists("out.keras"));
  }
}

// mpirun soon follows its SIGTERM with SIGKILL, so the ranks must have a backup before that.
TEST_F(Train, RanksThatAreKilledAtOnceCanBeResumedThoughNobodyAskedForABackup) {
  WriteNoisyRun();
  const std::string train =
      "train model.keras --data data.npz --epochs 12 --batch-size 16 --threads 1 --quiet --seed 5 "
      "--distribute --output ";
  Succeed(train + "unbroken.keras", Mpirun(2));
  Disturb(CommandLine(train + "stopped.keras", Mpirun(2)), "stopped.backup/backup.npz",
          [](pid_t mpirun) { kill(mpirun, SIGINT); });
  Succeed(train + "stopped.keras --resume", Mpirun(2));
  EXPECT_EQ(WeightsIn("stopped.keras"), WeightsIn("unbroken.keras"));
}

}  // namespace
}  // namespace kerf
