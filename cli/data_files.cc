#include "cli/data_files.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <cmath>
#include <filesystem>

#include "cli/open_model.h"
#include "cli/samples.h"
#include "data/samples.h"
#include "formats/file.h"
#include "formats/image_decoders.h"
#include "kerf/data/image_folder.h"
#include "kerf/formats/array_file.h"
#include "kerf/formats/image.h"
#include "kerf/tensor/ops.h"
#include "kerf/training/columns.h"
#include "training/imported_model.h"

namespace kerf::cli {
namespace {

using namespace std::string_view_literals;
using training::Output;

enum class Format : uint8_t { kNpz, kNpy, kIdx, kCsv, kImage, kFolder };

Format FormatOf(const std::string& path, const Flags& flags) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(path, unknown);
  if (is_directory(status)) return Format::kFolder;
  // To look into a pipe would use it up.
  if (is_other(status)) {
    return flags.csv.targets.empty() && flags.csv.features.empty() ? Format::kNpz : Format::kCsv;
  }
  const Array bytes = formats::ReadFile(path);
  const std::string_view text = formats::AsText(bytes);
  if (text.starts_with("PK\3\4") || text.starts_with("PK\5\6")) return Format::kNpz;
  if (text.starts_with("\x93NUMPY")) return Format::kNpy;
  if (formats::IsImage(text)) return Format::kImage;
  const bool is_zipped_idx = text.starts_with("\x1f\x8b") && !path.ends_with("sv.gz");
  return is_zipped_idx || text.starts_with("\0\0"sv) ? Format::kIdx : Format::kCsv;
}

Array LoadArray(const std::string& path, const Flags& flags) {
  return FormatOf(path, flags) == Format::kIdx ? LoadIdx(path) : LoadNpy(path);
}

// Classes

// How many classes an output tells apart.
int64_t CountClasses(const Output& output) {
  if (output.classes) return output.classes->count;
  const int64_t size = SampleSize(output.shape);
  return size == 1 ? 2 : size;
}

bool TakesOneHot(const Output& output) { return !output.classes && SampleSize(output.shape) > 1; }

std::vector<std::string> KnownClasses(const Model& model, size_t output) {
  if (output >= model.names.classes.size()) return {};
  return model.names.classes[output];
}

// Classes that were found in a file must be all there are, or their numbers would be a guess.
void AdoptClasses(const std::vector<std::string>& names, const std::string& path, size_t index,
                  Model& model) {
  if (!KnownClasses(model, index).empty()) return;
  const Output output = OutputsOf(model).at(index);
  if (std::ssize(names) != CountClasses(output)) {
    throw Error(fmt::format(
        "\"{}\" has {} classes, but the output \"{}\" of shape {} is for {}. If some are absent, "
        "list them all with --class.",
        path, names.size(), output.name, ShapeToString(output.shape), CountClasses(output)));
  }
  model.names.classes.resize(model.outputs().size());
  model.names.classes[index] = names;
}

// Images

ImageOptions ImageOptionsFor(const Model& model) {
  Shape shape = model.inputs().at(0).shape();
  if (shape.size() == 3) shape.push_back(1);
  const std::map<int64_t, std::string> modes = {{1, "grayscale"}, {3, "rgb"}, {4, "rgba"}};
  if (model.inputs().size() != 1 || shape.size() != 4 || !modes.contains(shape[3])) {
    throw Error(fmt::format(
        "Images need a model with one input of shape (None, height, width, 1, 3 or 4), but this "
        "one has {}, the first of shape {}.",
        model.inputs().size(), ShapeToString(model.inputs()[0].shape())));
  }
  const bool is_free = shape[1] == kNone || shape[2] == kNone;
  return {is_free ? Shape() : Shape{shape[1], shape[2]}, modes.at(shape[3])};
}

class ImageList final : public Dataset {
 public:
  ImageList(std::vector<std::string> paths, ImageOptions options)
      : paths_(std::move(paths)), options_(std::move(options)) {}

  int64_t size() const override { return std::ssize(paths_); }
  Samples Get(std::span<const int64_t> indices) override {
    std::vector<std::string> paths;
    for (const int64_t index : indices) paths.push_back(paths_[index]);
    return {LoadImages(paths, options_)};
  }

 private:
  std::vector<std::string> paths_;
  ImageOptions options_;
};

Data ReadImageFolder(const std::string& path, const Flags& flags, Model& model) {
  const ImageOptions image = ImageOptionsFor(model);
  const std::vector<Output> outputs = OutputsOf(model);
  if (outputs.size() != 1 || outputs[0].shape.size() != 2) {
    throw Error("A folder of images gives one class each, for a model with one output of scores.");
  }
  std::vector<std::string> classes = KnownClasses(model, 0);
  // Only --class leaves subfolders out.
  const std::vector<std::string> found =
      flags.classes.empty() ? ImageFolder::ClassesIn(path) : classes;
  if (classes.empty()) classes = found;
  for (const std::string& name : found) {
    if (std::ranges::count(classes, name) > 0) continue;
    throw Error(fmt::format(
        "\"{}/{}\" is none of the model's classes. To leave it out, list them with --class.", path,
        name));
  }
  AdoptClasses(classes, path, 0, model);
  const char* mode = outputs[0].classes        ? "int"
                     : TakesOneHot(outputs[0]) ? "categorical"
                                               : "binary";
  return ImageFolder(path, {image.image_size, image.color_mode, mode, classes});
}

// Tables

// Its features are the model's, in the model's order.
Table LoadTable(const std::string& path, CsvOptions options, const Flags& flags,
                const Model& model) {
  options.header = !flags.no_header;
  if (!options.header) {
    if (options.features.empty() && !model.names.input_keys.empty()) {
      throw Error(
          fmt::format("The model takes its inputs by key, and \"{}\" has no header. Add one, or "
                      "list the columns with --feature in the keys' sorted order.",
                      path));
    }
    return LoadCsv(path, options);
  }
  const bool are_listed = !options.features.empty();
  if (!are_listed) options.features = model.names.features;
  options.choose_features = [&](const std::vector<std::string>& columns) {
    return MatchColumns(model, columns, are_listed);
  };
  return LoadCsv(path, options);
}

Arrays InputsOf(const Table& table, const std::string& path, const Model& model) try {
  return InputsFrom(table, model);
} catch (const Error& cause) {
  throw Error(fmt::format("Cannot use \"{}\". {}", path, cause.what()));
}

// A column that has an output's name is that output's. The others keep their order.
std::vector<std::string> InOrderOfOutputs(std::vector<std::string> targets,
                                          const std::vector<Output>& outputs) {
  std::vector<std::optional<std::string>> named(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto found = std::ranges::find(targets, outputs[i].name);
    if (found == targets.end()) {
      found = std::ranges::find_if(targets, [&](const std::string& target) {
        return absl::EqualsIgnoreCase(target, outputs[i].name);
      });
    }
    if (found == targets.end()) continue;
    named[i] = *found;
    targets.erase(found);
  }
  std::vector<std::string> ordered;
  for (size_t next = 0; const std::optional<std::string>& name : named)
    ordered.push_back(name ? *name : targets[next++]);
  return ordered;
}

// One column as the targets of one output.
Array TargetsOf(const Table& table, size_t column, const Output& output, const std::string& path) {
  const Array& values = table.targets[column].values;
  const bool is_categorical =
      output.loss.GetConfig().Get("class_name", "").starts_with("Categorical");
  if (TakesOneHot(output) && !is_categorical && table.targets[column].class_names.empty()) {
    throw Error(fmt::format("The output \"{}\" has {} numbers. Give a --target for each.",
                            output.name, SampleSize(output.shape)));
  }
  if (!output.classes && !TakesOneHot(output)) return values.Reshape({-1, 1});
  const int64_t count = CountClasses(output);
  for (int64_t row = 0; row < values.size(); ++row) {
    const double label = values.At(row);
    if (label >= 0 && label < static_cast<double>(count) && label == std::floor(label)) continue;
    if (output.classes && label == output.classes->ignored) continue;
    throw Error(fmt::format(
        "Line {} of \"{}\" has the label {}, but the output \"{}\" has {} classes, numbered from "
        "0 to {}. If they are numbered otherwise, list them with --class.",
        table.lines[row], path, label, output.name, count, count - 1));
  }
  const Array labels = values.AsType(DType::kInt32);
  return output.classes ? labels : OneHot(labels, count).ToArray();
}

Data ReadTable(const std::string& path, const Flags& flags, Model& model) {
  const std::vector<Output> outputs = OutputsOf(model);
  CsvOptions options = flags.csv;
  const std::vector<std::string>& targets = options.targets;
  const bool are_stacked = outputs.size() == 1 && targets.size() > 1;
  const bool needs_none = targets.empty() && training::CountLosses(outputs) == 0;
  if (!are_stacked && !needs_none && targets.size() != outputs.size()) {
    throw Error(
        fmt::format("Name the column of targets in \"{}\" with --target, once for each of "
                    "the model's {} outputs.",
                    path, outputs.size()));
  }
  if (targets.size() == outputs.size()) options.targets = InOrderOfOutputs(targets, outputs);
  for (size_t i = 0; !are_stacked && i < targets.size(); ++i) {
    options.class_names[targets[i]] = KnownClasses(model, i);
  }
  const Table table = LoadTable(path, options, flags, model);
  Samples samples = {InputsOf(table, path, model)};
  if (!flags.no_header) model.names.features = table.feature_names;

  std::vector<Array> y;
  std::vector<Tensor> columns;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Table::Target& target = table.targets[i];
    if (are_stacked && target.class_names.size() > 2) {
      throw Error(
          fmt::format("The column \"{}\" of \"{}\" has classes, so it needs an output of its own.",
                      targets[i], path));
    }
    if (are_stacked) {
      columns.emplace_back(target.values.AsType(DType::kFloat64));
      continue;
    }
    if (!target.class_names.empty()) AdoptClasses(target.class_names, path, i, model);
    y.push_back(TargetsOf(table, i, outputs[i], path));
  }
  samples.y = are_stacked ? Arrays(Stack(columns, 1).ToArray()) : Arrays(y);
  return samples;
}

Samples ReadArrays(const std::string& path, const std::vector<std::string>& labels,
                   const Flags& flags, const Model& model, bool with_targets) {
  if (FormatOf(path, flags) == Format::kNpz) {
    if (!labels.empty()) {
      throw Error(
          fmt::format("\"{}\" holds its own targets, so it takes no file of labels.", path));
    }
    return ReadNpz(path, model, with_targets);
  }
  if (with_targets && labels.empty() && training::CountLosses(OutputsOf(model)) > 0) {
    throw Error(fmt::format(
        "\"{}\" is one array. Name the file of its targets with --labels or --validation-labels.",
        path));
  }
  NamedArrays arrays = {{"x0", LoadArray(path, flags)}};
  std::string paths = path;
  for (const std::string& file : labels) {
    arrays.emplace(fmt::format("y{}", arrays.size() - 1), LoadArray(file, flags));
    paths += "\" and \"" + file;
  }
  return PickSamples(std::move(arrays), paths, model, with_targets);
}

}  // namespace

void CheckDataFlags(const Flags& flags) {
  const Format format = FormatOf(flags.data, flags);
  const CsvOptions& csv = flags.csv;
  const std::pair<bool, const char*> table_flags[] = {
      {!csv.targets.empty(), "--target"},    {!csv.features.empty(), "--feature"},
      {!csv.ignored.empty(), "--ignore"},    {csv.empty_cells != EmptyCells::kRefuse, "--empty"},
      {flags.no_header, "--no-header"},      {csv.separator.has_value(), "--separator"},
      {csv.decimal.has_value(), "--decimal"}};
  for (const auto& [is_given, flag] : table_flags) {
    if (is_given && format != Format::kCsv) {
      throw Error(fmt::format("{} is for CSV, which \"{}\" is not.", flag, flags.data));
    }
  }
  if (!flags.labels.empty() && (format == Format::kCsv || format == Format::kFolder)) {
    throw Error(fmt::format("--labels is for .npy and IDX, which \"{}\" is not.", flags.data));
  }
}

bool HasTargets(const Flags& flags, const Model& model) {
  if (!flags.labels.empty() || !flags.csv.targets.empty() || !flags.classes.empty() ||
      !flags.losses.empty())
    return true;
  if (std::filesystem::is_regular_file(flags.data))
    return FormatOf(flags.data, flags) == Format::kNpz && HoldsTargets(flags.data, model);
  // Subfolders are classes only to a model that has scores for them.
  const auto is_class = [](const auto& entry) {
    return entry.is_directory() && !entry.path().filename().string().starts_with('.');
  };
  return std::filesystem::is_directory(flags.data) && model.compiled() &&
         std::ranges::any_of(std::filesystem::directory_iterator(flags.data), is_class);
}

Inputs ReadInputs(const Flags& flags, const Model& model) {
  const std::string& path = flags.data;
  const Format format = FormatOf(path, flags);
  if (format == Format::kCsv) {
    if (flags.csv.empty_cells == EmptyCells::kDropRow) {
      throw Error("With --empty drop, the results would not line up with the rows. Give a number.");
    }
    return {Samples{InputsOf(LoadTable(path, flags.csv, flags, model), path, model)}};
  }
  if (format == Format::kNpz && training::ImportedModel::Of(model) != nullptr)
    return {Samples{ReadArguments(path, model)}};
  if (format != Format::kImage && format != Format::kFolder) {
    return {ReadArrays(path, {}, flags, model, /*with_targets=*/false)};
  }
  const std::vector<std::string> files =
      format == Format::kImage ? std::vector{path} : ListImages(path);
  if (files.empty())
    throw Error(fmt::format("\"{}\" holds no PNG, JPEG, GIF or BMP images.", path));
  return {ImageList(files, ImageOptionsFor(model)), files};
}

Data ReadLabelled(const std::string& path, const std::vector<std::string>& labels,
                  const Flags& flags, Model& model) {
  if (!flags.classes.empty()) {
    if (model.outputs().size() != 1) throw Error("--class is for a model that has one output.");
    model.names.classes.clear();
    AdoptClasses(flags.classes, "--class", 0, model);
  }
  switch (FormatOf(path, flags)) {
    case Format::kCsv:
      return ReadTable(path, flags, model);
    case Format::kFolder:
      return ReadImageFolder(path, flags, model);
    case Format::kImage:
      throw Error(
          fmt::format("\"{}\" is one image. Give a folder with a subfolder for each class.", path));
    default:
      return ReadArrays(path, labels, flags, model, /*with_targets=*/true);
  }
}

}  // namespace kerf::cli
