#include "cli/open_model.h"

#include <fmt/format.h>

#include "graph/program.h"

namespace kerf::cli {
namespace {

void CompileAsFlagged(Model& model, const Flags& flags) {
  if (!model.compiled() && flags.losses.empty()) {
    throw Error(fmt::format(
        "\"{}\" was saved without being compiled, so it names no loss. Give one with --loss.",
        flags.model));
  }
  CompileOptions options = model.compiled() ? model.compile_options() : CompileOptions();
  if (!flags.optimizer.empty()) options.optimizer = flags.optimizer;
  if (flags.learning_rate && options.optimizer) {
    options.optimizer->set_learning_rate(*flags.learning_rate);
  }
  if (!flags.losses.empty())
    options.loss = std::vector<Loss>(flags.losses.begin(), flags.losses.end());
  if (flags.losses.size() == 1) options.loss = flags.losses[0];
  if (!flags.metrics.empty()) {
    // Each output has totals of its own.
    std::vector<MetricList> lists(model.outputs().size());
    for (MetricList& list : lists) list.assign(flags.metrics.begin(), flags.metrics.end());
    options.metrics = lists;
    options.weighted_metrics = PerOutput<MetricList>();
  }
  model.Compile(options);
}

}  // namespace

Ref<Model> OpenModel(const Flags& flags, const Purpose& purpose) {
  Ref<Model> model = LoadModel(flags.model, {.weights = flags.weights,
                                             .compile = purpose.keeps_compilation,
                                             .allow_fresh_weights = !purpose.needs_weights});
  if (!model->is_graph()) {
    throw Error(fmt::format(
        "\"{}\" was saved before it was built, so its inputs are unknown. Begin it with an Input.",
        flags.model));
  }
  model->set_runtime_options(flags.runtime);
  if (purpose.needs_loss) CompileAsFlagged(*model, flags);
  return model;
}

std::vector<training::Output> OutputsOf(const Model& model) {
  return training::DescribeOutputs(model, graph::SpecsOf(model.output()), model.compile_options());
}

}  // namespace kerf::cli
