// Puts stock layers in front of a model, so that it takes a table's text as it is. Keras opens the
// result.
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <set>

#include "base/wording.h"
#include "formats/csv_header.h"
#include "graph/topology.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/ops.h"
#include "kerf/training/model_data.h"
#include "layers/categories.h"
#include "training/imported_model.h"

namespace kerf {
namespace {

class Encoder {
 public:
  explicit Encoder(const Model& model) {
    for (const Ref<Layer>& layer : graph::Topology::Of(model)->layers())
      taken_.insert(layer->name());
  }

  void AddNumbers(const TableSummary& table, bool normalizes) {
    if (table.means.empty()) return;
    const Tensor x =
        inputs_.emplace_back(Input({std::ssize(table.means)}, {.name = Name("numbers")}));
    parts_.push_back(!normalizes
                         ? x
                         : layers::Normalization(
                               {.mean = layers::Row(table.means).AsType(DType::kFloat32),
                                .variance = layers::Row(table.variances).AsType(DType::kFloat32),
                                .name = Name("standardized")})(x));
  }

  // One number for each category, and none for what is unknown.
  void AddText(const std::string& column, std::vector<std::string> categories) {
    const Tensor x =
        inputs_.emplace_back(Input({1}, {.dtype = DType::kString, .name = Name(column)}));
    if (categories.empty()) return;
    for (std::string& category : categories) category = absl::AsciiStrToLower(category);
    const Ref<Layer> one_hot = layers::TextVectorization({.standardize = "lower",
                                                          .split = std::nullopt,
                                                          .output_mode = "multi_hot",
                                                          .vocabulary = categories,
                                                          .name = Name(column + "_one_hot")});
    parts_.push_back(one_hot(x)[{kAll, Range{1}}]);
  }

  const std::vector<Tensor>& inputs() const { return inputs_; }
  Tensor Joined() {
    return parts_.size() == 1 ? parts_[0]
                              : layers::Concatenate(-1, {.name = Name("encoded")})(parts_);
  }
  Tensor Projected(const Tensor& x, int64_t width) {
    return layers::Dense(width, {.name = Name("projected")})(x);
  }

 private:
  std::string Name(std::string name) {
    std::ranges::replace(name, '/', '_');
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  std::set<std::string> taken_;
  std::vector<Tensor> inputs_, parts_;
};

bool TakesOneVector(const Model& model) {
  const std::vector<Tensor> inputs = model.inputs();
  return inputs.size() == 1 && inputs[0].rank() == 2 && inputs[0].shape(1) != kNone &&
         IsFloat(inputs[0].dtype());
}

// A file may have lost its optimizer, but a bias that began at zero still tells.
bool HasLearnt(const Model& model) {
  if (model.optimizer() && model.optimizer()->steps() > 0) return true;
  return std::ranges::any_of(model.layers(), [](const Ref<Layer>& layer) {
    return layer->class_name() == "Dense" && layer->weights().size() == 2 &&
           layer->GetConfig()["bias_initializer"]["class_name"] == "Zeros" &&
           std::ranges::any_of(layer->weights()[1].value().ToVector<double>(), std::identity());
  });
}

}  // namespace

Ref<Model> WithEncoder(const Ref<Model>& model, const DataFile& file,
                       std::vector<std::string>* notes) {
  const graph::Topology* topology = graph::Topology::Of(*model);
  if (topology == nullptr || !topology->attached().empty() || !model->names.features.empty() ||
      training::ImportedModel::Of(*model) != nullptr || !TakesOneVector(*model))
    return model;
  const int64_t width = model->inputs()[0].shape(1);
  std::optional<TableSummary> table = file.Summarize(width);
  if (!table) return model;

  // A model that has learnt has done so on numbers as they are, in pandas's order.
  CompileOptions options = model->compile_options();
  const bool has_learnt = HasLearnt(*model);
  int64_t encoded = std::ssize(table->means);
  for (const auto& [column, categories] : table->schema.categories)
    encoded += std::ssize(categories);
  // The model's own Normalization would come too late behind a new Dense layer.
  const bool normalizes =
      !has_learnt && (encoded != width || std::ranges::count(model->layers(), "Normalization",
                                                             &Layer::class_name) == 0);
  Encoder encoder(*model);
  encoder.AddNumbers(*table, normalizes);
  const std::vector<std::string> texts(table->schema.features.begin() + std::ssize(table->means),
                                       table->schema.features.end());
  for (const std::string& column : texts)
    encoder.AddText(column, table->schema.categories.at(column));
  Tensor x = encoder.Joined();
  table->notes.push_back(fmt::format("The model now takes {} as text, and encodes it one-hot{}.",
                                     formats::Listed(texts),
                                     normalizes ? ". It standardizes the numbers" : ""));
  if (encoded != width) {
    if (has_learnt) {
      throw Error(
          Worded("With {} one-hot, \"{}\" has {} numbers in a row, but the model was trained on "
                 "{}. Choose the columns with --feature, or start from an untrained model.",
                 formats::Listed(texts), file.path(), encoded, width));
    }
    x = encoder.Projected(x, width);
    table->notes.push_back(
        fmt::format("That makes {0} numbers and the model takes {1}, so a new Dense layer joins "
                    "them. An input of {0} needs none.",
                    encoded, width));
    if (options.optimizer) {
      options.optimizer = GetOptimizer(SerializeOptimizer(*options.optimizer));
    }
  }
  const Ref<Model> whole =
      Make<Model>(encoder.inputs(), topology->Replay({x}), LayerOptions{.name = model->name()});
  whole->names = std::move(table->schema);
  whole->names.classes = model->names.classes;
  whole->set_runtime_options(model->runtime_options());
  whole->Compile(options);
  if (notes != nullptr) notes->insert(notes->end(), table->notes.begin(), table->notes.end());
  return whole;
}

}  // namespace kerf
