#include "cli/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "formats/file.h"
#include "runtime/cores.h"

namespace kerf::cli {
namespace {

size_t ReportWords(const kerf_signature& signature) {
  size_t words = 1;
  for (const kerf_tensor& output : std::span(signature.outputs, signature.output_count))
    words += output.rank;
  return words;
}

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
  places_ = names().Get("sizes", places_);
  if (!places_.empty()) {
    run_sized_ = Find<SizedCall>(prefix_ + "_run_sized");
    run_training_sized_ = Find<SizedCall>(prefix_ + "_run_training_sized");
    std::vector<Shape> largest;
    for (const TensorSpec& input : SpecsOf(*info_->predict, /*outputs=*/false, 1))
      largest.push_back(input.shape);
    bounds_ = SizesOf(largest);
  }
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
  Reset();
}

void Library::Reset() {
  Check(
      Find<kerf_status (*)(void*, void*)>(prefix_ + "_reset")(workspace_.bytes(), state_.bytes()));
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
        "keeps its weights apart, and their file is missing, damaged or of another architecture. "
        "Name one that was compiled for it, with --weights.");
  if (status == KERF_WRONG_ANSWER)
    fail("fails its self-test, so it or its weights are damaged. Compile it again.");
  if (status == KERF_BAD_VALUE) {
    fail(
        "was given an id, index or label out of range, or divided an integer by zero. Run the "
        "model itself on the same input to see the layer and the value.");
  }
  if (status == KERF_BAD_SIZE) {
    fail(
        "cannot take these sizes, or has computed one that is beyond its bound. Its header has the "
        "bounds and the conditions.");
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
  const kerf_status status =
      places_.empty() ? (train ? run_training_ : run_)(workspace_.bytes(), state_.bytes(), batch,
                                                       inputs.data(), outputs.data())
                      : (train ? run_training_sized_ : run_sized_)(
                            workspace_.bytes(), state_.bytes(), batch, bounds_.data(),
                            inputs.data(), outputs.data(), nullptr);
  if (status != KERF_OK) Check(status);
}

std::vector<TensorSpec> Library::inputs() const {
  std::vector<TensorSpec> specs = SpecsOf(*info_->predict, /*outputs=*/false, kNone);
  for (size_t i = 0; i < places_.size(); ++i) {
    for (size_t axis = 0; axis < places_[i].size(); ++axis) {
      if (places_[i][axis] >= 0) specs[i].shape[axis] = kNone;
    }
  }
  return specs;
}

int64_t Library::BatchOf(const std::vector<Shape>& inputs) const {
  return info_->predict->batch > 0 ? info_->predict->batch : inputs.at(0).at(0);
}

std::vector<int64_t> Library::SizesOf(const std::vector<Shape>& inputs) const {
  std::vector<int64_t> sizes;
  for (size_t i = 0;
       const TensorSpec& largest : SpecsOf(*info_->predict, /*outputs=*/false, BatchOf(inputs))) {
    const Shape& given = inputs.at(i);
    Shape wanted = largest.shape;
    for (size_t axis = 0; !places_.empty() && axis < std::min(wanted.size(), given.size());
         ++axis) {
      const int64_t place = places_[i][axis];
      if (place == std::ssize(sizes)) sizes.push_back(std::min(given[axis], wanted[axis]));
      if (place >= 0) wanted[axis] = sizes.at(place);
    }
    if (given != wanted) {
      throw Error(fmt::format("The library takes {} {}, but got {}.{}",
                              places_.empty() ? "the shape" : "shapes up to",
                              ShapeToString(largest.shape), ShapeToString(given),
                              places_.empty() ? "" : " Its header says which sizes are free."));
    }
    ++i;
  }
  return sizes;
}

std::vector<TensorSpec> Library::Reported(const std::vector<int64_t>& report) const {
  std::vector<TensorSpec> specs = SpecsOf(*info_->predict, /*outputs=*/true, 1);
  for (auto next = report.begin() + 1; TensorSpec& spec : specs) {
    for (int64_t& size : spec.shape) size = *next++;
  }
  return specs;
}

std::vector<TensorSpec> Library::OutputsFor(const std::vector<Shape>& inputs) const {
  const std::vector<int64_t> sizes = SizesOf(inputs);
  std::vector<TensorSpec> specs = SpecsOf(*info_->predict, /*outputs=*/true, BatchOf(inputs));
  if (places_.empty()) return specs;
  std::vector<int64_t> report(ReportWords(*info_->predict));
  Check(Find<kerf_status (*)(int64_t, const int64_t*, int64_t*)>(prefix_ + "_measure")(
      BatchOf(inputs), sizes.data(), report.data()));
  return Reported(report);
}

std::vector<Array> Library::Predict(std::span<const Array> inputs) {
  std::vector<Shape> shapes;
  std::vector<const void*> given;
  for (const Array& input : inputs) {
    shapes.push_back(input.shape());
    given.push_back(input.bytes());
  }
  std::vector<Array> results;
  std::vector<void*> places;
  for (const auto& [shape, dtype] : OutputsFor(shapes))
    places.push_back(results.emplace_back(Array::Uninitialized(shape, dtype)).bytes());
  if (places_.empty()) {
    Run(/*train=*/false, BatchOf(shapes), given, places);
    return results;
  }
  std::vector<int64_t> report(ReportWords(*info_->predict));
  Check(run_sized_(workspace_.bytes(), state_.bytes(), BatchOf(shapes), SizesOf(shapes).data(),
                   given.data(), places.data(), report.data()));
  for (size_t i = 0; const auto& [shape, dtype] : Reported(report)) {
    results[i] = results[i].Reshape({-1}).Rows(0, ElementCount(shape)).Reshape(shape);
    ++i;
  }
  return results;
}

std::vector<TensorSpec> SpecsOf(const kerf_signature& signature, bool outputs, int64_t batch) {
  std::vector<TensorSpec> specs;
  for (const kerf_tensor& tensor : outputs ? std::span(signature.outputs, signature.output_count)
                                           : std::span(signature.inputs, signature.input_count)) {
    const auto* type = std::ranges::find(kElementTypes, tensor.dtype, &DTypeInfo::c_constant);
    if (type == kElementTypes.end())
      throw Error("The library has a type that this Kerf lacks. Use the Kerf that compiled it.");
    specs.push_back({{tensor.shape, tensor.shape + tensor.rank}, type->dtype});
    if (signature.batch == 0) specs.back().shape[0] = batch;
  }
  return specs;
}

}  // namespace kerf::cli
