// Model::Export: traces the steps that a library holds, and writes its files.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "formats/descriptor.h"
#include "formats/file.h"
#include "runtime/export/library.h"
#include "runtime/export/state.h"
#include "training/identity.h"
#include "training/trainer.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using training::Mode;
using training::Trainer;

// The larger step of a free batch.
constexpr int64_t kSeveralSamples = 16;

runtime::LibraryPlan::Kind KindOf(const fs::path& path) {
  if (path.extension() == ".so") return runtime::LibraryPlan::kShared;
  if (path.extension() == ".a") return runtime::LibraryPlan::kArchive;
  if (path.extension() == ".o") return runtime::LibraryPlan::kObject;
  throw Error(fmt::format("\"{}\" must end in \".so\", \".a\" or \".o\", which says what to write.",
                          path.string()));
}

// libfashion.so has fashion.h beside it.
std::string StemOf(const fs::path& path) {
  const std::string stem = path.stem();
  return path.extension() != ".o" && stem.starts_with("lib") && stem != "lib" ? stem.substr(3)
                                                                              : stem;
}

std::string ChoosePrefix(const std::string& given, std::string stem) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_foreign = [&](char c) { return !is_letter(c) && c != '_' && (c < '0' || c > '9'); };
  if (given.empty()) {
    std::ranges::replace_if(stem, is_foreign, '_');
    return is_letter(stem[0]) && stem != "kerf" ? stem : "model_" + stem;
  }
  if (!is_letter(given[0]) || std::ranges::any_of(given, is_foreign) || given == "kerf") {
    throw Error(fmt::format(
        "The prefix \"{}\" must be a C identifier that begins with a letter, and not \"kerf\".",
        given));
  }
  return given;
}

// The model's inputs, with kNone left only for a free batch.
class Inputs {
 public:
  Inputs(const Model& model, const TensorSpecs& given) {
    if (given.empty() && !model.is_graph()) {
      throw Error(fmt::format(
          "Model \"{}\" has no Input, so Export needs the inputs' shapes in its options.",
          model.name()));
    }
    const TensorSpecs declared = model.is_graph() ? graph::SpecsOf(model.input()) : given;
    const std::vector<TensorSpec> flat = (given.empty() ? declared : given).Flatten();
    if (flat.size() != declared.Flatten().size()) {
      throw Error(fmt::format("Model \"{}\" has {} inputs, but got {} shapes.", model.name(),
                              declared.Flatten().size(), flat.size()));
    }
    specs_ = declared.Unflatten(flat);
    if (model.is_graph()) names_ = model.input_names();
    for (size_t i = 0; const auto& [shape, dtype] : flat) {
      if (names_.size() == i) names_.push_back(fmt::format("x{}", i));
      if (shape.empty() || std::count(shape.begin() + 1, shape.end(), kNone) > 0) {
        throw Error(
            fmt::format("The input \"{}\" has the shape {}, but in a library only the batch can be "
                        "free. Give the other sizes, as with --shape x{}=None,...",
                        names_[i], ShapeToString(shape), i));
      }
      for (const int64_t size : {declared.Flatten()[i++].shape.at(0), shape[0]}) {
        if (size != kNone) batch_ = size;
      }
    }
  }

  const std::vector<std::string>& names() const { return names_; }
  std::optional<int64_t> fixed_batch() const { return batch_; }

  TensorSpecs For(int64_t batch) const {
    return specs_.Map([&](TensorSpec spec) {
      if (spec.shape[0] == kNone) spec.shape[0] = batch;
      return spec;
    });
  }

 private:
  TensorSpecs specs_;
  std::vector<std::string> names_;
  std::optional<int64_t> batch_;
};

std::vector<std::string> OutputNames(const Model& model, size_t count) {
  std::vector<std::string> names =
      model.is_graph() ? model.output_names() : std::vector<std::string>();
  if (names.size() != count) names.clear();
  while (names.size() < count) names.push_back(fmt::format("y{}", names.size()));
  return names;
}

runtime::ExportedCall Prediction(const Model& model, const Inputs& inputs) {
  const auto trace = [&](int64_t batch) {
    const graph::TracedFunction traced =
        Trainer::Of(model).Trace(Mode::kPredict, {inputs.For(batch), {}, {}});
    return runtime::ExportedStep{traced.function, traced.variables, batch};
  };
  runtime::ExportedCall call = {
      {trace(inputs.fixed_batch().value_or(1))}, !inputs.fixed_batch(), inputs.names()};
  call.output_names = OutputNames(model, call.steps[0].function->results().size());
  if (call.has_free_batch) {
    runtime::CheckSamplesAreIndependent(trace);
    if (runtime::GainsFromBatching(call.steps[0])) call.steps.push_back(trace(kSeveralSamples));
  }
  return call;
}

runtime::ExportedCall Training(const Model& model, const Inputs& inputs, int64_t batch_size) {
  if (batch_size < 1)
    throw Error(fmt::format("batch_size must be positive, but is {}.", batch_size));
  const int64_t batch = inputs.fixed_batch().value_or(batch_size);
  Trainer& trainer = Trainer::Of(model);
  const TensorSpecs targets = trainer.TargetsFor(inputs.For(batch));
  const graph::TracedFunction traced = trainer.TraceTrainOnBatch({inputs.For(batch), targets, {}});
  runtime::ExportedCall call = {
      {{traced.function, traced.variables, batch}}, false, inputs.names(), traced.outputs.keys()};
  for (const std::string& name : OutputNames(model, targets.size()))
    call.input_names.push_back(name + "_target");
  return call;
}

// The weights, then the optimizer's variables.
runtime::Variables Numbered(const Model& model, bool with_optimizer) {
  std::vector<Variable> all = model.weights();
  if (with_optimizer) std::ranges::copy(model.optimizer()->variables(), std::back_inserter(all));
  runtime::Variables storages;
  std::ranges::transform(all, std::back_inserter(storages), graph::StorageOf);
  return storages;
}

// The weights that a state holds come back from it, so there they may differ.
training::Identity IdentityOf(const Model& model, bool with_optimizer,
                              const runtime::StoredState& state = {}) {
  training::Identity identity;
  identity.AddArchitecture(model);
  if (with_optimizer) identity.AddOptimizer(*model.optimizer());
  for (size_t i = 0; const Variable& weight : model.weights()) {
    if (state.values.empty() || !state.values[i])
      identity.AddArrays(fmt::format("weight {}", i), graph::StorageOf(weight)->contents());
    ++i;
  }
  return identity;
}

// The caller names only the library, and may not expect the files beside it.
void CheckIsOwn(const std::string& path, bool (*is_own)(std::string_view)) {
  if (!fs::is_regular_file(path)) return;
  const Array content = formats::ReadFile(path);
  if (content.size() == 0 || is_own(formats::AsText(content))) return;
  throw Error(fmt::format(
      "The library needs \"{}\" beside it, but a file of that name is there which Kerf did not "
      "write. Move it, or give the library another name.",
      path));
}

std::string NamesAsJson(const Model& model) {
  Config names = {{"features", model.names.features}};
  if (model.is_graph() && model.input().size() == model.inputs().size())
    names.Set("keys", model.input().keys());
  return names.ToJson();
}

}  // namespace

void Model::Export(const std::string& path, const ExportOptions& options) const {
  const std::string beside = fs::path(path).replace_filename(StemOf(path));
  runtime::LibraryPlan plan = {.kind = KindOf(path),
                               .file_name = fs::path(path).filename(),
                               .model_name = name(),
                               .prefix = ChoosePrefix(options.prefix, StemOf(path)),
                               .architecture = options.target,
                               .cpus = options.cpus,
                               .threads = options.threads,
                               .winograd = runtime_options().winograd,
                               .weights_apart = options.external_weights};
  std::vector<std::string> paths = {path, beside + ".h"};
  if (options.external_weights) paths.push_back(beside + ".weights");
  std::ranges::for_each(paths, formats::CheckReplaceable);
  CheckIsOwn(paths[1], runtime::IsExportedHeader);
  if (options.external_weights) CheckIsOwn(paths[2], runtime::IsExportedWeights);

  const Inputs inputs(*this, options.inputs);
  plan.predict = Prediction(*this, inputs);
  if (options.train) plan.train = Training(*this, inputs, options.batch_size);
  plan.numbered = Numbered(*this, options.train);
  plan.identity = IdentityOf(*this, options.train).Pack();
  plan.columns = names.features;
  plan.names_json = NamesAsJson(*this);
  plan.weights_path = options.external_weights ? paths[2] : path;
  const formats::Descriptor scratch = formats::OpenScratchFile(plan.weights_path);
  plan.weights_file = scratch.get();
  const runtime::LibraryFiles files = runtime::BuildLibrary(plan);
  const auto weights = [&](const formats::Sink& sink) {
    formats::SendFile(scratch, plan.weights_path, sink);
  };
  const auto library = [&](const formats::Sink& sink) {
    sink(files.code_before);
    if (!options.external_weights) weights(sink);
    sink(files.code_after);
  };
  std::vector<formats::NewFile> written = {{path, library},
                                           {paths[1], formats::ContentOf(files.header)}};
  if (options.external_weights) written.push_back({paths[2], weights});
  formats::ReplaceFiles(written);
}

void Model::LoadTrainedState(const std::string& path) {
  if (const Ref<Optimizer> own = optimizer(); own && !own->built()) own->Build(trainable_weights());
  formats::ParseFile(path, [&](const Array& bytes) {
    const bool with_optimizer = !!optimizer();
    const runtime::Variables variables = Numbered(*this, with_optimizer);
    const runtime::StoredState state = runtime::ReadState(formats::AsText(bytes), variables);
    if (const auto trait =
            IdentityOf(*this, with_optimizer, state).FindDifference(state.identity)) {
      throw Error(fmt::format(
          "It is the state of another model, which differs in its {}. Use the model, and the "
          "optimizer, that the library was made from.",
          *trait));
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      if (const std::optional<std::string_view>& value = state.values[i])
        std::ranges::copy(*value, reinterpret_cast<char*>(variables[i]->Write()));
    }
  });
}

}  // namespace kerf
