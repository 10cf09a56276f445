#include "cli/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "formats/file.h"
#include "kerf/tensor/ops.h"
#include "runtime/cores.h"
#include "tensor/host_call.h"

namespace kerf::cli {
namespace {

// In a trace.
Tensors CallLibrary(const std::shared_ptr<Library>& library, const Tensors& x) {
  const std::vector<Tensor> inputs = x.Flatten();
  const kerf_signature& signature = library->signature(false);
  const int64_t batch = signature.batch > 0 ? signature.batch : inputs[0].shape(0);
  const std::vector<TensorSpec> specs = SpecsOf(signature, /*outputs=*/true, batch);
  const auto call = [library, specs, batch](std::span<const Array> operands) {
    std::vector<const void*> given;
    for (const Array& operand : operands) given.push_back(operand.bytes());
    std::vector<Array> results;
    std::vector<void*> places;
    for (const auto& [shape, dtype] : specs)
      places.push_back(results.emplace_back(Array::Uninitialized(shape, dtype)).bytes());
    library->Run(/*train=*/false, batch, given, places);
    return results;
  };
  const std::vector<TensorSpec> wanted = SpecsOf(signature, /*outputs=*/false, batch);
  std::vector<Tensor> cast;
  for (const auto& [shape, dtype] : wanted) {
    const Tensor& input = inputs[cast.size()];
    if (input.shape() != shape) {
      throw Error(fmt::format("The library takes the shape {}, but got {}.", ShapeToString(shape),
                              ShapeToString(input.shape())));
    }
    cast.push_back(Cast(input, dtype));
  }
  return tensor::HostCall("library", call, cast, specs);
}

class LibraryCall : public Layer {
 public:
  explicit LibraryCall(std::shared_ptr<Library> library) : library_(std::move(library)) {
    set_autocast(false);
  }

 private:
  Tensors Call(const Tensors& x) override { return CallLibrary(library_, x); }

  std::shared_ptr<Library> library_;
};

}  // namespace

bool NamesLibrary(const std::string& path) {
  return path.ends_with(".so") && std::filesystem::is_regular_file(path) &&
         formats::AsText(formats::ReadFile(path)).starts_with("\177ELF");
}

Library::Library(const Flags& flags) : path_(flags.model) {
  const bool compiles = flags.runtime != RuntimeOptions{.threads = flags.runtime.threads};
  if (compiles || !flags.plugins.empty() || !flags.cut_inputs.empty() ||
      !flags.cut_outputs.empty()) {
    throw Error(
        fmt::format("\"{}\" is compiled already. Of the flags that shape a model, it takes only "
                    "--threads and --weights.",
                    path_));
  }
  handle_ = dlopen(std::filesystem::absolute(path_).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr)
    throw Error(fmt::format("Cannot load \"{}\". {}. Was it compiled for another --target?", path_,
                            dlerror()));
  prefix_ = Find<const char*>("kerf_prefix");
  info_ = Find<const kerf_info* (*)()>(prefix_ + "_info")();
  run_ = Find<Call>(prefix_ + "_run");
  run_training_ = Find<Call>(prefix_ + "_run_training");
  const auto bytes = [](int64_t count) { return Array::Uninitialized({count}, DType::kUInt8); };
  workspace_ = bytes(info_->workspace_bytes);
  state_ = bytes(info_->state_bytes);
  const kerf_options options = {
      .threads = flags.runtime.threads > 0 ? flags.runtime.threads : runtime::AvailableCores(),
      .weights_path = flags.weights.empty() ? nullptr : flags.weights.c_str()};
  Check(Find<kerf_status (*)(void*, size_t, const kerf_options*)>(prefix_ + "_init")(
      workspace_.bytes(), workspace_.byte_size(), &options));
  using WithMemory = kerf_status (*)(void*, void*);
  const kerf_status tested = Find<WithMemory>(prefix_ + "_self_test")(
      workspace_.bytes(), bytes(info_->self_test_bytes).bytes());
  if (tested != KERF_OK) Release();
  Check(tested);
  Check(Find<WithMemory>(prefix_ + "_reset")(workspace_.bytes(), state_.bytes()));
}

Library::~Library() { Release(); }

void Library::Release() { Find<void (*)(void*)>(prefix_ + "_release")(workspace_.bytes()); }

template <typename Function>
Function Library::Find(const std::string& name) const {
  void* const symbol = dlsym(handle_, name.c_str());
  if (symbol == nullptr)
    throw Error(fmt::format("\"{}\" is not a library that `kerf compile` made: it has no {}.",
                            path_, name));
  return reinterpret_cast<Function>(symbol);
}

void Library::Check(kerf_status status) const {
  const auto fail = [&](std::string_view cause) {
    throw Error(fmt::format("\"{}\" {}", path_, cause));
  };
  if (status == KERF_UNSUPPORTED_CPU)
    fail("needs instructions that this processor lacks. Compile it with another --cpu.");
  if (status == KERF_BAD_WEIGHTS)
    fail(
        "keeps its weights apart, and their file is missing, damaged or another library's. Name "
        "the one that was written with it, with --weights.");
  if (status == KERF_WRONG_ANSWER)
    fail("fails its self-test, so it or its weights are damaged. Compile it again.");
  if (status == KERF_BAD_VALUE) {
    fail(
        "was given an id, index or label out of range, or divided an integer by zero. Run the "
        "model itself on the same input to see the layer and the value.");
  }
  if (status == KERF_BAD_BATCH) fail("was compiled for another batch size.");
  if (status != KERF_OK) fail(fmt::format("returned the status {}.", static_cast<int>(status)));
}

Config Library::names() const {
  const auto* const json = static_cast<const char*>(dlsym(handle_, "kerf_names"));
  return json == nullptr ? Config() : Config::FromJson(json);
}

const kerf_signature& Library::signature(bool train) const {
  if (train && info_->train == nullptr)
    throw Error(fmt::format("\"{}\" was compiled without --train.", path_));
  return train ? *info_->train : *info_->predict;
}

void Library::Run(bool train, int64_t batch, std::span<const void* const> inputs,
                  std::span<void* const> outputs) {
  const kerf_status status = (train ? run_training_ : run_)(workspace_.bytes(), state_.bytes(),
                                                            batch, inputs.data(), outputs.data());
  if (status != KERF_OK) Check(status);
}

std::vector<TensorSpec> SpecsOf(const kerf_signature& signature, bool outputs, int64_t batch) {
  std::vector<TensorSpec> specs;
  for (const kerf_tensor& tensor : outputs ? std::span(signature.outputs, signature.output_count)
                                           : std::span(signature.inputs, signature.input_count)) {
    const auto* type = std::ranges::find(kDTypes, tensor.dtype, &DTypeInfo::c_constant);
    if (type == kDTypes.end())
      throw Error("The library has a type that this Kerf lacks. Use the Kerf that compiled it.");
    specs.push_back({{tensor.shape, tensor.shape + tensor.rank}, type->dtype});
    if (signature.batch == 0) specs.back().shape[0] = batch;
  }
  return specs;
}

Program AsProgram(const std::shared_ptr<Library>& library) {
  const kerf_signature& signature = library->signature(false);
  std::vector<Program::Input> inputs;
  for (const auto& [shape, dtype] : SpecsOf(signature, /*outputs=*/false, kNone))
    inputs.push_back({signature.inputs[inputs.size()].name, shape, dtype});
  return {[library](const Tensors& x) { return CallLibrary(library, x); }, inputs};
}

Ref<Model> AsModel(const std::shared_ptr<Library>& library) {
  const kerf_signature& signature = library->signature(false);
  std::vector<Tensor> inputs;
  for (const auto& [shape, dtype] : SpecsOf(signature, /*outputs=*/false, kNone)) {
    inputs.push_back(Input(
        {shape.begin() + 1, shape.end()},
        {.batch_size = shape[0], .dtype = dtype, .name = signature.inputs[inputs.size()].name}));
  }
  const Config names = library->names();
  Tensors by_key;
  for (const std::string& key : names.Get("keys", std::vector<std::string>()))
    by_key.Set(key, inputs.at(by_key.size()));
  Ref<Model> model = Make<Model>(by_key.empty() ? Tensors(inputs) : by_key,
                                 Make<LibraryCall>(library)->Apply(inputs));
  model->names.features = names.Get("features", model->names.features);
  return model;
}

}  // namespace kerf::cli
