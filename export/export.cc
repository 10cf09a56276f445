// Traces the steps that a library holds, and writes its files.
#include "kerf/export/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/wording.h"
#include "export/destination.h"
#include "export/header.h"
#include "export/library.h"
#include "export/streaming.h"
#include "formats/descriptor.h"
#include "formats/file.h"
#include "formats/onnx/onnx_file.h"
#include "kerf/base/config.h"
#include "onnx/writer/writer.h"
#include "runtime/executable.h"
#include "runtime/thread_pool.h"
#include "tensor/program_source.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using tensor::ProgramSource;

// The larger step of a free batch.
constexpr int64_t kSeveralSamples = 16;

constexpr int kUsualThreads = 4;

int ChooseThreads(int given, const codegen::Platform& platform) {
  if (given < 0 || given > runtime::kMostThreads)
    throw Error(
        fmt::format("threads is {}. Give a number from 1 to {}.", given, runtime::kMostThreads));
  if (given > 1 && !platform.is_hosted())
    throw Error(fmt::format("threads is {}, but a library for {} has only one. Leave it out.",
                            given, platform.name));
  return given > 0 ? given : (platform.is_hosted() ? kUsualThreads : 1);
}

// The program's inputs, with kNone left only for a free batch.
class Inputs {
 public:
  Inputs(const ProgramSource& source, const TensorSpecs& given) : names_(source.input_names) {
    if (given.empty() && source.inputs.empty() && source.takes_batches) {
      throw Error(fmt::format("{} has no Input, so Export needs the inputs' shapes in its options.",
                              source.title));
    }
    const TensorSpecs& structure = source.inputs.empty() ? given : source.inputs;
    const std::vector<TensorSpec> declared = structure.Flatten();
    const std::vector<TensorSpec> flat = given.empty() ? declared : given.Flatten();
    if (flat.size() != declared.size()) {
      throw Error(fmt::format("{} has {} inputs, but got {} shapes.", source.title, declared.size(),
                              flat.size()));
    }
    specs_ = structure.Unflatten(flat);
    const auto has_free_batch = [](const TensorSpec& x) {
      return !x.shape.empty() && x.shape[0] == kNone;
    };
    has_batches_ =
        source.takes_batches || (!flat.empty() && std::ranges::all_of(flat, has_free_batch));
    for (size_t i = 0; i < flat.size(); ++i) {
      if (names_.size() == i) names_.push_back(fmt::format("x{}", i));
      CheckShape(i, flat[i].shape);
      if (!source.takes_batches) continue;
      for (const int64_t size : {declared[i].shape.at(0), flat[i].shape[0]}) {
        if (size != kNone) batch_ = size;
      }
    }
    if (batch_.value_or(0) < kNone) {  // A batch with a bound is a size like any other.
      specs_ = For(batch_.value_or(0));
      has_batches_ = false;
    }
    if (!has_batches_) batch_ = 1;
  }

  const std::vector<std::string>& names() const { return names_; }
  // Otherwise each call takes the arrays whole.
  bool has_batches() const { return has_batches_; }
  std::optional<int64_t> fixed_batch() const { return batch_; }

  TensorSpecs For(int64_t batch) const {
    return specs_.Map([&](TensorSpec spec) {
      if (has_batches_ && spec.shape[0] == kNone) spec.shape[0] = batch;
      return spec;
    });
  }

 private:
  void CheckShape(size_t input, const Shape& shape) const {
    const ptrdiff_t batch_axes = has_batches_ ? 1 : 0;
    if (std::ssize(shape) >= batch_axes &&
        std::count(shape.begin() + batch_axes, shape.end(), kNone) == 0)
      return;
    throw Error(fmt::format(
        "The input \"{}\" has the shape {}, and a library needs a size or a bound for every axis "
        "but the batch, which is the first. Give one shape for each input, as with {}.",
        names_[input], ShapeToString(tensor::AtBounds(TensorSpec{shape}).leaf().shape),
        ForInterface(fmt::format("--shape x{}=None,..256", input), "shapes=[(None, \"..256\")]",
                     ".inputs = TensorSpec{{kNone, UpTo(256)}}")));
  }

  TensorSpecs specs_;
  std::vector<std::string> names_;
  bool has_batches_;
  std::optional<int64_t> batch_;
};

aot::ExportedCall Prediction(const ProgramSource& source, const Inputs& inputs, bool saves_memory) {
  TensorSpecs outputs;
  const auto trace = [&](int64_t batch) {
    const tensor::TracedFunction traced = source.TraceUpTo(inputs.For(batch));
    outputs = traced.outputs;
    return aot::ExportedStep{traced.function, traced.variables, batch, traced.conditions};
  };
  const auto at_bounds = [&](int64_t batch) {
    const tensor::TracedFunction traced =
        source.TracePrediction(tensor::AtBounds(inputs.For(batch)));
    return aot::ExportedStep{traced.function, traced.variables, batch};
  };
  aot::ExportedCall call = {
      {trace(inputs.fixed_batch().value_or(1))}, !inputs.fixed_batch(), inputs.names()};
  call.output_names = source.OutputNames(outputs);
  if (call.has_free_batch) {
    aot::CheckSamplesAreIndependent(at_bounds);
    if (!saves_memory && aot::GainsFromBatching(call.steps[0]))
      call.steps.push_back(trace(kSeveralSamples));
  }
  return call;
}

// Also gives the axes of time, of the inputs and of the outputs.
aot::ExportedCall Streaming(const ProgramSource& source, const TensorSpecs& given, Config& axes) {
  constexpr int64_t kLongestChunk = 1024, kAnyLength = 1 << 20;
  const TensorSpecs& structure = source.inputs.empty() ? given : source.inputs;
  const std::vector<TensorSpec> declared = structure.Flatten();
  std::vector<TensorSpec> whole = given.empty() ? declared : given.Flatten();
  const auto is_bound = [](int64_t size) { return size < kNone; };
  const bool is_marked = std::ranges::any_of(
      whole, [&](const TensorSpec& x) { return std::ranges::any_of(x.shape, is_bound); });
  std::vector<int64_t> time_axes;
  int64_t longest = is_marked ? 0 : kLongestChunk;
  for (size_t i = 0; i < std::min(whole.size(), declared.size()); ++i) {
    Shape& shape = whole[i].shape;
    if (!shape.empty() && shape[0] == kNone) shape[0] = 1;
    const bool is_sequence =
        shape.size() > 2 || (shape.size() == 2 && (i == 0 || shape[1] == kNone));
    const int64_t axis =
        !is_marked && is_sequence ? 1 : std::ranges::find_if(shape, is_bound) - shape.begin();
    time_axes.push_back(axis < std::ssize(shape) ? axis : -1);
    if (time_axes.back() < 0) continue;
    if (is_marked) longest = std::max(longest, UpTo(shape[axis]));
    if (is_marked && axis < std::ssize(declared[i].shape)) shape[axis] = declared[i].shape[axis];
    if (shape[axis] < 0) shape[axis] = UpTo(kAnyLength);
  }
  if (std::ranges::count(time_axes, -1) == std::ssize(time_axes))
    throw Error(
        fmt::format("{} has no input with an axis of time, so it cannot stream.", source.title));
  const Inputs inputs(source, whole);
  const int64_t batch = inputs.fixed_batch().value_or(1);
  const tensor::TracedFunction traced = source.TraceUpTo(inputs.For(batch));
  auto [step, output_axes] =
      aot::MakeStreaming({traced.function, traced.variables, batch}, time_axes, longest);
  axes = {{"inputs", time_axes}, {"outputs", output_axes}};
  return {{std::move(step)}, false, inputs.names(), source.OutputNames(traced.outputs)};
}

aot::ExportedCall Training(const ProgramSource& source, const Inputs& inputs, int64_t batch_size) {
  if (batch_size < 1)
    throw Error(fmt::format("batch_size must be positive, but is {}.", batch_size));
  const int64_t batch = inputs.fixed_batch().value_or(batch_size);
  const tensor::TracedFunction traced = source.TraceTrainingUpTo(inputs.For(batch));
  aot::ExportedCall call = {{{traced.function, traced.variables, batch, traced.conditions}},
                            false,
                            inputs.names(),
                            traced.outputs.keys()};
  for (const std::string& name : source.OutputNames(traced.inputs.at(1)))
    call.input_names.push_back(name + "_target");
  return call;
}

// What `kerf run` needs beside the library's kerf_info.
Config NamesOf(const ProgramSource& source, bool has_batches, const aot::ExportedCall& predict) {
  Config names = {{"features", source.schema["feature_names"]}, {"schema", source.schema}};
  if (source.inputs.size() == source.inputs.Flatten().size())
    names.Set("keys", source.inputs.keys());
  const ir::Symbols symbols = SymbolsOf(*predict.steps[0].function);
  if (!has_batches || !symbols.computed.empty()) names.Set("has_batches", false);
  if (!symbols.all().empty()) names.Set("sizes", aot::SizePlaces(aot::Interface::Call(predict)));
  return names;
}

void WriteOnnx(const ProgramSource& source, const std::string& path, ExportOptions options) {
  Config defaults;
  ExportOptions().ForEach(
      [&](const auto& field, const char* keyword, auto...) { defaults.Set(keyword, field); });
  options.ForEach([&](const auto& field, const char* keyword, auto...) {
    if (Config(field) == defaults[keyword]) return;
    throw Error(
        fmt::format("The option {} is for a library, and \"{}\" is an ONNX file. Leave it out.",
                    keyword, path));
  });
  formats::CheckReplaceable(path);
  std::string bytes;
  try {
    bytes = onnx::Encode(onnx::Lower(source, options.inputs));
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot write \"{}\". {}", path, cause.what()));
  }
  formats::ReplaceFile(path, bytes);
}

}  // namespace

LibrarySize Export(const Program& program, const std::string& path, const ExportOptions& options) {
  const ProgramSource& source = program.source();
  source.RequireCompilable();
  if (formats::HasOnnxEnding(path)) {
    WriteOnnx(source, path, options);
    return {};
  }
  if (options.max_ram < 0)
    throw Error(fmt::format("max_ram is {}. Give a number of bytes.", options.max_ram));
  const aot::Destination to(path, options);
  // Winograd's weights take up to four times the flash.
  const bool is_firmware = to.platform.system == codegen::Platform::kBareMetal;
  aot::LibraryPlan plan = {.platform = to.platform,
                           .kind = to.kind,
                           .file_name = fs::path(path).filename(),
                           .stem = to.stem,
                           .model_name = source.name,
                           .prefix = to.prefix,
                           .cpus = options.cpus,
                           .threads = ChooseThreads(options.threads, to.platform),
                           .winograd = source.options.winograd && !is_firmware,
                           .weights_apart = options.external_weights,
                           .precision = source.options.precision,
                           .max_ram = options.max_ram};
  to.Check();

  if (options.streaming) {
    if (options.train)
      throw Error("A library that streams has no training step. Leave one of the two out.");
    Config axes;
    plan.predict = Streaming(source, options.inputs, axes);
    Config names = NamesOf(source, /*has_batches=*/false, plan.predict);
    names.Set("time_axes", axes);
    plan.names_json = names.ToJson();
  } else {
    const Inputs inputs(source, options.inputs);
    plan.predict = Prediction(source, inputs, is_firmware || options.max_ram > 0);
    if (options.train) plan.train = Training(source, inputs, options.batch_size);
    plan.names_json = NamesOf(source, inputs.has_batches(), plan.predict).ToJson();
  }
  plan.numbered = tensor::StoragesOf(source.Variables(options.train));
  plan.identity = source.Fingerprint(options.train);
  if (const Variable rate = options.train ? source.LearningRate() : Variable();
      rate && rate.dtype() == DType::kFloat32)
    plan.learning_rate = tensor::StorageOf(rate);
  plan.schema = source.schema;
  plan.is_streaming = options.streaming;

  plan.weights_path = options.external_weights ? to.Beside(".weights") : path;
  const formats::Descriptor scratch = formats::OpenScratchFile(plan.weights_path);
  plan.weights_file = scratch.get();
  const aot::LibraryFiles files = aot::BuildLibrary(plan);
  const auto weights = [&](const formats::Sink& sink) {
    formats::SendFile(scratch, plan.weights_path, sink);
  };
  const auto library = [&](const formats::Sink& sink) {
    sink(files.code_before);
    if (files.has_weights_between) weights(sink);
    sink(files.code_after);
  };
  std::vector<formats::NewFile> written = {{path, library}};
  for (const std::string& ending : to.endings) {
    written.push_back({to.Beside(ending), weights});
    if (ending != ".weights") written.back().content = formats::ContentOf(files.beside.at(ending));
  }
  formats::ReplaceFiles(written);
  return {files.code_bytes, files.weights_bytes, files.workspace_bytes, files.state_bytes,
          files.array_bytes};
}

}  // namespace kerf
