#include "cli/open_model.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "cli/library.h"
#include "cli/logits.h"
#include "cli/open_program.h"
#include "kerf/graph/registry.h"

namespace kerf::cli {
namespace {

// Each of `lists` is like "a,b=None,20,c": names, each perhaps with a shape.
void ParseTensors(const std::vector<std::string>& lists, std::vector<std::string>& names,
                  std::map<std::string, Shape>& shapes) {
  for (const std::string& list : lists) {
    Shape* shape = nullptr;
    for (std::string_view item : absl::StrSplit(list, ',')) {
      const size_t equals = item.find('=');
      if (equals != std::string_view::npos) {
        shape = &shapes[names.emplace_back(item.substr(0, equals))];
        item.remove_prefix(equals + 1);
      }
      int64_t size = kNone;
      if (shape != nullptr && (item == "None" || (absl::SimpleAtoi(item, &size) && size > 0))) {
        shape->push_back(size);
      } else if (equals == std::string_view::npos) {
        names.emplace_back(item);
        shape = nullptr;
      } else {
        throw Error(fmt::format("\"{}\" has no shape after its \"=\", such as None,20.", list));
      }
    }
  }
}

void CompileAsFlagged(Model& model, const Flags& flags) {
  if (!model.compiled() && flags.losses.empty()) {
    throw Error(
        fmt::format("\"{}\" names no loss, as only a Keras model does that was compiled before it "
                    "was saved. Give one with --loss.",
                    flags.model));
  }
  CompileOptions options = model.compiled() ? model.compile_options() : CompileOptions();
  if (!flags.optimizer.empty()) options.optimizer = flags.optimizer;
  if (!options.optimizer) options.optimizer = CompileOptions().optimizer;
  if (flags.learning_rate) options.optimizer->set_learning_rate(*flags.learning_rate);
  if (const std::vector<Loss> losses(flags.losses.begin(), flags.losses.end()); !losses.empty())
    options.loss = losses.size() == 1 ? PerOutput<Loss>(losses[0]) : PerOutput<Loss>(losses);
  if (flags.from_logits) MakeLossesTakeLogits(model, options);
  if (!flags.metrics.empty()) {
    // Each output has totals of its own.
    std::vector<MetricList> lists(model.outputs().size());
    for (MetricList& list : lists) list.assign(flags.metrics.begin(), flags.metrics.end());
    options.metrics = lists;
    options.weighted_metrics = PerOutput<MetricList>();
  }
  if (flags.from_logits || !flags.metrics.empty()) MakeMetricsFollowLosses(model, options);
  model.Compile(options);
}

}  // namespace

Ref<Model> OpenModel(const Flags& flags, const Purpose& purpose) {
  if (NamesLibrary(flags.model)) {
    throw Error(
        fmt::format("\"{}\" is a compiled library, which only `kerf run` and `kerf bench` take. "
                    "Name the model that it was made from.",
                    flags.model));
  }
  if (NamesIr(flags.model)) {
    throw Error(fmt::format(
        "\"{}\" is IR, which has no layers and no loss. Name the model that it was printed from.",
        flags.model));
  }
  for (const std::string& plugin : flags.plugins) LoadPlugin(plugin);
  LoadOptions options = {.weights = flags.weights,
                         .compile = purpose.keeps_compilation,
                         .allow_fresh_weights = !purpose.needs_weights,
                         .freeze = flags.freeze};
  ParseTensors(flags.cut_inputs, options.inputs, options.input_shapes);
  ParseTensors(flags.cut_outputs, options.outputs, options.input_shapes);
  Ref<Model> model = LoadModel(flags.model, options);
  if (!model->is_graph()) {
    throw Error(fmt::format(
        "\"{}\" was saved before it was built, so its inputs are unknown. Begin it with an Input.",
        flags.model));
  }
  model->set_runtime_options(flags.runtime);
  if (purpose.needs_loss) CompileAsFlagged(*model, flags);
  return model;
}

}  // namespace kerf::cli
