#include "tests/fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>

#include "formats/file.h"
#include "formats/image_decoders.h"
#include "formats/keras/hdf5_image.h"
#include "formats/keras/pickled_arrays.h"
#include "ir/control_flow.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "kerf/kerf.h"
#include "runtime/disk_cache.h"

namespace kerf::fuzz {
namespace {

namespace fs = std::filesystem;

// A sound input may ask for any amount of work, so only small ones are taken further than reading.
constexpr int64_t kSmall = 1 << 12;

void Demand(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(claim);
}

template <typename Work>
void Attempt(Work work) {
  try {
    work();
  } catch (const Error& refusal) {
    Demand(!std::string_view(refusal.what()).starts_with("The pass "),
           refusal.what());  // It broke the IR.
  }
}

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) {
    Demand(write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes), "it is written");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_ = memfd_create("input", 0);
};

// Lets the sanitizers see an array that claims more than it has.
void Touch(const Array& array) {
  if (array.size() > 0) static_cast<void>(array.At(0) + array.At(array.size() - 1));
}

int64_t Work(const ir::Function& function) {
  int64_t most = 1;
  for (const ir::Parameter& parameter : function.parameters()) {
    most = std::max(most, parameter.value.type().size());
  }
  for (const ir::Instruction& op : function.instructions()) {
    for (const ir::Value result : op.results) most = std::max(most, result.type().size());
    if (const auto* window = std::get_if<ir::Window>(&op.attributes)) {
      for (const int64_t size : window->size) most = std::max(most, size * size);
    }
    for (size_t i = 0; i < op.regions.size(); ++i) {
      most = std::max(most, std::min(TripCount(op, i) + 1, kSmall) * Work(*op.regions[i]));
    }
  }
  return std::min(most, kSmall);
}

void FeedIr(std::string_view text) {
  const auto function = ir::Parse(text);
  if (!function.ok()) return;
  const std::string printed = ir::Print(**function);
  const auto again = ir::Parse(printed);
  Demand(again.ok() && ir::Print(**again) == printed, "the text is a fixed point");

  // What `kerf opt` and `kerf run` would do with it.
  const std::vector<inspect::PassInfo> passes = inspect::ListPasses();
  std::vector<std::string> rest;
  for (size_t i = text.size() % 2 * (text.size() % passes.size()); i < passes.size(); ++i) {
    rest.push_back(passes[i].name);
  }
  Attempt([&] { inspect::RunPasses(printed, rest, {.backend = Backend::kLlvm, .cache = false}); });
  if (Work(**function) == kSmall) return;
  std::vector<Array> arguments;
  for (const ir::Parameter& parameter : (*function)->parameters()) {
    arguments.push_back(Array::Full(parameter.value.shape(), 3, parameter.value.dtype()));
  }
  ir::Interpret(**function, arguments);
}

void FeedNumpy(std::string_view bytes) {
  const MemoryFile file(bytes);
  Attempt([&] { Touch(LoadNpy(file.path())); });
  Attempt([&] {
    for (const auto& [name, array] : LoadNpz(file.path())) Touch(array);
  });
  for (const auto& [name, array] : formats::DecodePickledArrays(formats::AsBytes(bytes)))
    Touch(array);
}

void FeedIdx(std::string_view bytes) { Touch(LoadIdx(MemoryFile(bytes).path())); }

void FeedSafetensors(std::string_view bytes) {
  for (const auto& [name, array] : LoadSafetensors(MemoryFile(bytes).path())) Touch(array);
}

// As `kerf train` reads it: with categories and gaps, and then with dates and windows.
void ReadForTraining(const MemoryFile& file) {
  const auto read = [&](const TimeSeries& series, const Shape& input) {
    const DataFile table(file.path(), {.targets = {"y"}, .series = series});
    table.Summarize(input.back());
    Schema schema;
    const Ports ports = {{TensorSpec{input}}, {"x"}, {{"y", {kNone, 1}, /*has_loss=*/true}}};
    AllSamples(table.Read(DataUse::kTrain, ports, schema).data);
    const Config stored = schema.GetConfig();
    Demand(Schema::FromConfig(stored).GetConfig() == stored, "the schema is stored whole");
  };
  Attempt([&] { read({}, {kNone, 2}); });
  Attempt([&] { read({.date = "t", .calendar = {"hour"}}, {kNone, 2, 3}); });
}

void FeedCsv(std::string_view bytes) {
  const MemoryFile file(bytes);
  for (const CsvOptions& options :
       {CsvOptions{},
        CsvOptions{.targets = {"y"}, .empty_cells = EmptyCells::kDropRow, .decimal = ','},
        CsvOptions{.targets = {"0"}, .empty_cells = EmptyCells::kFill, .header = false}}) {
    Attempt([&] {
      const Table table = LoadCsv(file.path(), options);
      Demand(table.features.shape()[0] == std::ssize(table.lines), "each row has its line");
      Touch(table.features);
    });
  }
  ReadForTraining(file);
}

void FeedImage(std::string_view bytes) {
  for (const int channels : {1, 3, 4}) Touch(formats::DecodeImage(bytes, channels));
}

Array WeightsFile(const Config& described) {
  formats::Hdf5Tree tree;
  for (const auto& [path, sizes] : described.At("datasets").members()) {
    const auto shape = sizes.As<Shape>();
    if (ElementCount(shape) < kSmall * kSmall) tree.datasets[path] = Array::Full(shape, 0.5);
  }
  for (const auto& [group, attributes] : described.At("texts").members()) {
    for (const auto& [name, texts] : attributes.members()) {
      tree.texts[group][name] = texts.As<std::vector<std::string>>();
    }
  }
  std::string bytes;
  formats::EncodeHdf5(tree)([&](std::string_view piece) { bytes += piece; });
  return formats::AsBytes(bytes);
}

void FeedKeras(std::string_view lines) {
  const std::string_view json = lines.substr(0, lines.find('\n'));
  const std::string_view described = lines.substr(json.size());
  const MemoryFile config(json);
  Ref<Model> model;
  if (described.size() > 1) {
    const MemoryFile weights(formats::AsText(WeightsFile(Config::FromJson(described))));
    model = LoadModel(config.path(), {.weights = weights.path()});
  } else {
    model = LoadModel(config.path(), {.allow_fresh_weights = true});
  }
  model->ToJson();
}

// It is traced for small inputs, and taken through the passes.
void FeedOnnx(std::string_view bytes) {
  const OnnxModel model = OnnxModel::FromBytes(
      formats::AsBytes(bytes), {.runtime = {.backend = Backend::kLlvm, .cache = false}});
  std::vector<Array> inputs;
  for (auto [name, shape, dtype] : model.inputs()) {
    std::ranges::replace(shape, kNone, 3);
    if (ElementCount(shape) > kSmall) return;
    inputs.push_back(Array::Full(shape, 1, dtype));
  }
  Attempt([&] { model.Summary(); });
  inspect::ProgramText(model, {inputs});
}

// The bytes damage an entry: the first two say how much of it stays, and the rest flip its bits.
void FeedCache(std::string_view bytes) {
  static const fs::path folder =
      fs::temp_directory_path() / ("kerf-fuzz-" + std::to_string(getpid()));
  const runtime::DiskCache cache(folder);
  const auto make = [] { return std::string("machine code"); };
  cache.Get("key", make);
  const fs::path path = fs::directory_iterator(folder)->path();
  std::string entry(formats::AsText(formats::ReadFile(path)));
  if (bytes.size() >= 2 && bytes[0] % 2 != 0) entry.resize(static_cast<uint8_t>(bytes[1]));
  for (size_t i = 2; i < std::min(bytes.size(), entry.size() + 2); ++i) entry[i - 2] ^= bytes[i];
  std::ofstream(path, std::ios::binary) << entry;
  Demand(cache.Get("key", make) == make(), "a damaged entry is made again");
  Demand(cache.Get("key", [] { return std::string(); }) == make(), "and is then kept");
  fs::remove_all(folder);
}

}  // namespace

void Feed(std::string_view target, std::string_view bytes) {
  static const std::map<std::string_view, void (*)(std::string_view)> targets = {
      {"cache", FeedCache}, {"csv", FeedCsv},   {"idx", FeedIdx},
      {"image", FeedImage}, {"ir", FeedIr},     {"keras", FeedKeras},
      {"numpy", FeedNumpy}, {"onnx", FeedOnnx}, {"safetensors", FeedSafetensors}};
  Attempt([&] { targets.at(target)(bytes); });
}

}  // namespace kerf::fuzz
