#include "kerf/onnx/onnx_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

#include "formats/file.h"
#include "onnx/graph.h"
#include "onnx/weights.h"
#include "runtime/storage.h"
#include "tensor/compiled_cache.h"
#include "tensor/program_source.h"

namespace kerf {
namespace {

using formats::OnnxPort;

// For the trace that tells the outputs' shapes.
constexpr int64_t kTrialSize = 64;

// Whether each of its sizes is a number, or has the name of an input's.
bool IsExplained(const OnnxPort& output, const std::vector<OnnxPort>& inputs) {
  if (!output.dtype || !output.shape) return false;
  for (size_t axis = 0; const std::string& name : output.size_names) {
    const auto has_it = [&](const OnnxPort& input) {
      return std::ranges::count(input.size_names, name) > 0;
    };
    if (output.shape->at(axis++) == kNone && (name.empty() || std::ranges::none_of(inputs, has_it)))
      return false;
  }
  return true;
}

std::string Describe(const OnnxPort& port, const TensorSpec& spec) {
  std::vector<std::string> sizes;
  for (const int64_t size : spec.shape) {
    const std::string name =
        sizes.size() < port.size_names.size() ? port.size_names[sizes.size()] : "";
    sizes.push_back(size != kNone  ? std::to_string(size)
                    : name.empty() ? "None"
                                   : fmt::format("{:?}", name));
  }
  return fmt::format("  {:?}: {} ({})\n", port.name, DTypeName(spec.dtype), fmt::join(sizes, ", "));
}

}  // namespace

struct OnnxModel::State {
  State(const Array& content, std::optional<std::string> given_path, const OnnxOptions& given)
      : bytes(content),
        path(std::move(given_path)),
        options(given.runtime),
        file(formats::DecodeOnnx(bytes, path)) {
    formats::Evict(bytes);
    if (!given.outputs.empty()) CutAt(file.graph, given.outputs);
    onnx::CheckGraph(file);
    for (const OnnxPort& input : file.graph.inputs) {
      if (!input.dtype || !input.shape)
        throw Error(
            fmt::format("Its input {:?} has no type or no rank. Export it with both.", input.name));
      inputs.push_back({input.name, *input.shape, *input.dtype});
    }
    initializers = onnx::TakeInitializers(file, given.freeze);
  }

  void CheckCount(size_t count) const {
    if (count != inputs.size())
      throw Error(fmt::format("The model has {} inputs, but got {}.", inputs.size(), count));
  }

  std::vector<Tensor> Trace(const std::vector<Tensor>& x, bool has_values) const {
    CheckCount(x.size());
    std::map<std::string, Tensor> given = initializers.by_name;
    for (size_t i = 0; const auto& [name, shape, dtype] : inputs) {
      const Tensor& input = x[i++];
      const auto fits = [](int64_t declared, const Size& size) {
        return declared == kNone || size == declared;
      };
      if (!std::ranges::equal(shape, input.sizes(), fits)) {
        throw Error(fmt::format("The input {:?} must have the shape {}, but has {}.", name,
                                ShapeToString(shape), ShapeToString(input.shape())));
      }
      given[name] = input.dtype() == dtype ? input : Cast(input, dtype);
    }
    return onnx::TraceGraph(file, given, onnx::KnownValues(has_values));
  }

  const Array bytes;
  const std::optional<std::string> path;
  const RuntimeOptions options;
  formats::OnnxFile file;
  std::vector<Program::Input> inputs;
  onnx::Initializers initializers;
  std::once_flag knows_outputs;
  std::vector<TensorSpec> outputs;

  tensor::CompiledCache programs;
  std::mutex mutex;
  std::set<size_t> specialized;  // The inputs whose values a trace has needed.
};

OnnxModel::OnnxModel(const std::string& path, const OnnxOptions& options)
    : state_(formats::ParseFile(path, [&](const Array& bytes) {
        return std::make_shared<State>(
            bytes,
            std::filesystem::weakly_canonical(std::filesystem::absolute(path).parent_path()) /
                std::filesystem::path(path).filename(),
            options);
      })) {}

OnnxModel OnnxModel::FromBytes(const Array& bytes, const OnnxOptions& options) {
  return OnnxModel(std::make_shared<State>(bytes.Clone(), std::nullopt, options));
}

const std::vector<Program::Input>& OnnxModel::inputs() const { return state_->inputs; }
const std::vector<Variable>& OnnxModel::weights() const { return state_->initializers.weights; }
const formats::OnnxFile& OnnxModel::file() const { return state_->file; }

std::vector<std::string> OnnxModel::output_names() const {
  std::vector<std::string> names;
  for (const formats::OnnxPort& output : state_->file.graph.outputs) names.push_back(output.name);
  return names;
}

const std::vector<TensorSpec>& OnnxModel::outputs() const {
  std::call_once(state_->knows_outputs, [&] {
    const formats::OnnxGraph& graph = file().graph;
    std::vector<TensorSpec> declared, example;
    for (const OnnxPort& output : graph.outputs) {
      if (output.dtype && output.shape) declared.push_back({*output.shape, *output.dtype});
    }
    state_->outputs = declared;
    if (std::ranges::all_of(graph.outputs,
                            [&](const OnnxPort& y) { return IsExplained(y, graph.inputs); }))
      return;
    for (const auto& [name, shape, dtype] : inputs())
      std::ranges::replace(example.emplace_back(shape, dtype).shape, kNone, kTrialSize);
    const bool is_declared = declared.size() == graph.outputs.size();
    try {
      const auto [traced, fixed] =
          Program(*this).source().TraceOpenSizes({example, {}, {}}, /*trains=*/false);
      if (fixed.empty() || !is_declared) state_->outputs = traced.outputs.Flatten();
    } catch (const Error&) {
      if (!is_declared) throw;  // Otherwise it may just take no inputs of that size.
    }
  });
  return state_->outputs;
}

std::vector<Tensor> OnnxModel::operator()(const std::vector<Tensor>& x) const {
  return state_->Trace(x, /*has_values=*/false);
}

std::vector<Array> OnnxModel::Run(const std::vector<Array>& x) const {
  return Run(x, state_->options);
}

std::vector<Array> OnnxModel::Run(const std::vector<Array>& x,
                                  const RuntimeOptions& options) const {
  state_->CheckCount(x.size());
  while (true) {
    std::unique_lock lock(state_->mutex);
    const std::set<size_t> specialized = state_->specialized;
    lock.unlock();
    std::string values;
    for (const size_t i : specialized)
      values += fmt::format("{} {} {}", i, ShapeToString(x[i].shape()), formats::AsText(x[i]));
    const auto call = [&](const Tensors& traced) {
      std::vector<Tensor> given = traced.Flatten();
      for (const size_t i : specialized) given[i] = x[i];
      return state_->Trace(given, /*has_values=*/true);
    };
    try {
      return state_->programs.Get(call, tensor::SpecsOf(Arrays(x)), options, values)
          ->Call(x)
          .Flatten();
    } catch (const onnx::ValuesNeeded& need) {
      lock.lock();
      state_->specialized.insert(need.inputs.begin(), need.inputs.end());
    }
  }
}

OnnxModel::operator Program() const {
  return {[model = *this](const Tensors& x) { return model(x.Flatten()); }, inputs(),
          output_names(), state_->options};
}

std::string OnnxModel::Summary() const {
  const formats::OnnxFile& file = state_->file;
  std::string text = fmt::format("ONNX graph {:?}, opset {}\nInputs:\n", file.name, file.opset);
  for (size_t i = 0; const auto& [name, shape, dtype] : inputs())
    text += Describe(file.graph.inputs[i++], {shape, dtype});
  text += "Outputs:\n";
  for (size_t i = 0; const TensorSpec& output : outputs())
    text += Describe(file.graph.outputs[i++], output);
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::string> readers;
  for (const formats::OnnxNode& node : file.graph.nodes) {
    ++counts[node.op];
    for (const std::string& input : node.inputs) readers.emplace(input, node.name);
  }
  text += fmt::format("Nodes: {}\n", file.graph.nodes.size());
  for (const auto& [op, count] : counts) text += fmt::format("  {}: {}\n", op, count);
  int64_t parameters = 0;
  text += "Weights, each with the first node that reads it:\n";
  for (const Variable& weight : weights()) {
    parameters += ElementCount(weight.shape());
    text += fmt::format("  {:?} {}{}: {:?}\n", weight.name(), ShapeToString(weight.shape()),
                        weight.trainable() ? "" : ", not trained", readers[weight.name()]);
  }
  return text + fmt::format("Total params: {}\n", parameters);
}

void OnnxModel::SaveWithSchema(const std::string& path, const std::string& json) const {
  std::map<std::string, Array> values;
  for (const Variable& weight : weights())
    values[weight.name()] = tensor::StorageOf(weight)->contents();
  formats::ReplaceFile(path, formats::WithInitializers(state_->bytes, state_->path, values, json));
}

}  // namespace kerf
