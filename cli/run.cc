// `kerf run` predicts, and writes the results as arrays or as a table.
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "cli/commands.h"
#include "cli/data_files.h"
#include "cli/library.h"
#include "cli/open_program.h"
#include "cli/outputs.h"
#include "cli/samples.h"
#include "formats/csv_records.h"
#include "formats/file.h"
#include "kerf/formats/array_file.h"
#include "kerf/inspect/layers.h"
#include "kerf/tensor/predictor.h"
#include "tensor/compiled.h"

namespace kerf::cli {
namespace {

// One output's part of the table: its numbers, after the likeliest class if it has classes.
class Columns {
 public:
  Columns(const Array& values, std::string name, std::vector<std::string> classes, bool is_alone)
      : values_(values),
        name_(std::move(name)),
        classes_(std::move(classes)),
        prefix_(is_alone ? "" : name_ + "_"),
        width_(values.size() / values.shape()[0]) {
    const bool fits = width_ == 1 ? classes_.size() == 2 : std::ssize(classes_) <= width_;
    if (!fits || values.rank() > 2) classes_.clear();
  }

  void AddHeader(std::vector<std::string>& cells) const {
    if (!classes_.empty()) cells.push_back(prefix_ + "class");
    for (int64_t i = 0; i < width_; ++i) {
      const std::string numbered = width_ == 1 ? name_ : fmt::format("{}_{}", name_, i);
      const size_t label = width_ == 1 ? 1 : i;
      cells.push_back(
          formats::CsvTextCell(label < classes_.size() ? prefix_ + classes_[label] : numbered));
    }
  }

  void AddRow(int64_t row, std::vector<std::string>& cells, double threshold) const {
    const Array values = values_.Rows(row, row + 1);
    if (!classes_.empty()) {
      const std::vector<double> scores = values.ToVector<double>();
      const auto named = scores.begin() + std::min(std::ssize(classes_), width_);
      const size_t best = width_ == 1 ? scores[0] > threshold
                                      : std::max_element(scores.begin(), named) - scores.begin();
      cells.push_back(std::isnan(scores[0]) ? "" : formats::CsvTextCell(classes_[best]));
    }
    const auto add = [&](const auto& numbers) {
      for (const auto number : numbers) cells.push_back(fmt::to_string(number));
    };
    if (ComputedAs(values.dtype()) == DType::kFloat32) return add(values.ToVector<float>());
    if (values.dtype() == DType::kUInt64) return add(values.values<uint64_t>());
    IsFloat(values.dtype()) ? add(values.values<double>()) : add(values.ToVector<int64_t>());
  }

 private:
  Array values_;
  std::string name_;
  std::vector<std::string> classes_;
  std::string prefix_;
  int64_t width_;
};

// Where one number turns from the first class to the second.
double ThresholdOf(const Model& model, size_t output) {
  if (!model.compiled()) return 0.5;
  const Config loss = OutputsOf(model).at(output).loss.GetConfig();
  const bool is_margin = loss["class_name"] == "Hinge" || loss["class_name"] == "SquaredHinge";
  return is_margin || loss["config"].Get("from_logits", false) ? 0 : 0.5;
}

std::string AsCsv(const std::vector<Array>& outputs, const Inputs& inputs, const Model& model) {
  std::vector<Columns> parts;
  std::vector<double> thresholds;
  std::vector<std::string> cells;
  if (!inputs.files.empty()) cells.emplace_back("file");
  const std::vector<std::vector<std::string>>& classes = model.names.classes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].rank() == 0 || outputs[i].size() == 0 ||
        outputs[i].shape()[0] != outputs[0].shape()[0]) {
      throw Error(
          fmt::format("The output y{} of shape {} has no row for each sample. Write an .npz file.",
                      i, ShapeToString(outputs[i].shape())));
    }
    const bool has_classes = i < classes.size() && !classes[i].empty();
    thresholds.push_back(has_classes ? ThresholdOf(model, i) : 0);
    parts
        .emplace_back(outputs[i], fmt::format("y{}", i),
                      has_classes ? classes[i] : std::vector<std::string>(), outputs.size() == 1)
        .AddHeader(cells);
  }
  std::string text = fmt::format("{}\n", fmt::join(cells, ","));
  for (int64_t row = 0; row < outputs[0].shape()[0]; ++row) {
    cells.clear();
    if (!inputs.files.empty()) cells.push_back(formats::CsvTextCell(inputs.files.at(row)));
    for (size_t i = 0; i < parts.size(); ++i) parts[i].AddRow(row, cells, thresholds[i]);
    text += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return text;
}

void SaveNumbered(const std::string& path, const std::vector<Array>& outputs) {
  NamedArrays named;
  for (const Array& y : outputs) named.emplace(fmt::format("y{}", named.size()), y);
  SaveNpz(path, named);
}

// One call on whole arrays, for a program that has no samples.
void RunOnce(const Flags& flags, const Program& program, Library* library = nullptr) {
  if (!flags.output.ends_with(".npz")) {
    throw Error(fmt::format("\"{}\" is no model, and runs whole, from one .npz file to another.",
                            flags.model));
  }
  const Arrays inputs = ReadArguments(flags.data, program);
  std::vector<Array> outputs;
  try {
    outputs = library != nullptr ? library->Predict(inputs.Flatten())
                                 : Predictor(program, tensor::SpecsOf(inputs))(inputs).Flatten();
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot run \"{}\". {}", flags.model, cause.what()));
  }
  SaveNumbered(flags.output, outputs);
}

void RunAllLayers(Flags flags) {
  if (!flags.output.ends_with(".npz"))
    throw Error("--outputs all makes an array for each layer. Write an .npz file.");
  flags.cut_outputs.clear();
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true});
  const Arrays outputs = inspect::Activations(*model)->PredictAll(ReadInputs(flags, *model).data,
                                                                  {.batch_size = flags.batch_size});
  NamedArrays named;
  for (const std::string& key : outputs.keys()) named.emplace(key, outputs[key]);
  SaveNpz(flags.output, named);
}

}  // namespace

void Run(const Flags& flags) {
  const std::string& path = flags.output;
  const bool is_table = path == "-" || absl::EndsWithIgnoreCase(path, ".csv");
  const bool is_one_array = absl::EndsWithIgnoreCase(path, ".npy");
  CheckOutputs(flags);
  if (path != "-") formats::CheckReplaceable(path);
  CheckDataFlags(flags);
  if (NamesIr(flags.model)) return RunOnce(flags, OpenProgram(flags, {}));
  if (flags.cut_outputs == std::vector<std::string>{"all"}) return RunAllLayers(flags);
  const auto library = NamesLibrary(flags.model) ? std::make_shared<Library>(flags) : nullptr;
  if (library && !library->names().Get("has_batches", true))
    return RunOnce(flags, AsProgram(library), library.get());
  const Ref<Model> model =
      library ? AsModel(library)
              : OpenModel(flags, {.needs_weights = true, .keeps_compilation = is_table});
  if (is_one_array && model->outputs().size() != 1) {
    throw Error(
        fmt::format("\"{}\" can hold one array, but the model has {} outputs. Write an .npz file.",
                    path, model->outputs().size()));
  }
  const Inputs inputs = ReadInputs(flags, *model);
  const std::vector<Array> outputs =
      model->PredictAll(inputs.data, {.batch_size = flags.batch_size}).Flatten();

  if (path == "-") return fmt::print("{}", AsCsv(outputs, inputs, *model));
  if (is_table) return formats::ReplaceFile(path, AsCsv(outputs, inputs, *model));
  if (is_one_array) return SaveNpy(path, outputs[0]);
  SaveNumbered(path, outputs);
}

}  // namespace kerf::cli
