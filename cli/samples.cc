#include "cli/samples.h"

#include <fmt/format.h>

#include <charconv>
#include <random>
#include <ranges>
#include <set>

#include "cli/open_model.h"
#include "data/samples.h"
#include "formats/file.h"
#include "formats/numpy.h"
#include "training/imported_model.h"
#include "training/model_program.h"

namespace kerf::cli {
namespace {

// What one array may be called. The first is its letter and number.
using Names = std::vector<std::string>;

std::vector<Names> InputNames(const Program& program) {
  std::vector<Names> names;
  for (const std::string& name : program.input_names()) {
    names.push_back({fmt::format("x{}", names.size()), name});
  }
  if (const TensorSpecs& input = program.inputs(); input.is_map() && input.size() == names.size()) {
    for (size_t i = 0; i < names.size(); ++i)
      names[i].insert(names[i].begin() + 1, input.keys()[i]);
  }
  return names;
}

class DataFile {
 public:
  DataFile(NamedArrays arrays, std::string path, std::map<std::string, std::string> unusable = {})
      : path_(std::move(path)), arrays_(std::move(arrays)), unusable_(std::move(unusable)) {}

  bool Has(const std::string& name) const {
    return arrays_.contains(name) || unusable_.contains(name);
  }

  // What the file calls each array. Names come first, since a model's inputs may be called x1 and
  // x2. An empty string stands for one that is absent.
  std::vector<std::string> Resolve(const std::vector<Names>& wanted, bool by_name) const {
    const auto own_name = [&](const Names& names) {
      const auto found =
          std::find_if(names.begin() + 1, names.end(), [&](auto& name) { return Has(name); });
      return by_name && found != names.end() ? *found : "";
    };
    std::vector<std::string> chosen;
    std::ranges::transform(wanted, std::back_inserter(chosen), own_name);
    const std::set<std::string> named(chosen.begin(), chosen.end());
    const bool all_named = named.size() == chosen.size() && !named.contains("");
    const bool all_numbered =
        std::ranges::all_of(wanted, [&](const Names& n) { return Has(n[0]); });
    for (size_t i = 0; !all_named && i < wanted.size(); ++i) {
      const std::string& number = wanted[i][0];
      if (all_numbered || (chosen[i].empty() && Has(number) && !named.contains(number)))
        chosen[i] = number;
    }
    return chosen;
  }

  const Array& Whole(const std::string& chosen, const Names& names, std::string_view role) const {
    if (unusable_.contains(chosen)) {
      throw Error(fmt::format("The array \"{}\" in \"{}\" is unreadable. {}", chosen, path_,
                              unusable_.at(chosen)));
    }
    if (chosen.empty() || !arrays_.contains(chosen)) ThrowAbsent(names, role);
    return arrays_.at(chosen);
  }

  // `sample` is the shape that the array must have after its first axis, as far as it is known.
  Array Take(const std::string& chosen, const Names& names, std::string_view role,
             const std::optional<Shape>& sample = {}) {
    Whole(chosen, names, role);
    const auto* found = &*arrays_.find(chosen);
    const auto& [name, array] = *found;
    const Shape& shape = array.shape();
    if (shape.empty() || shape[0] == 0) {
      Throw(name, fmt::format("has no samples: its shape is {}", ShapeToString(shape)));
    }
    if (first_ == nullptr) first_ = found;
    if (const int64_t count = first_->second.shape()[0]; shape[0] != count) {
      Throw(name, fmt::format("has {} samples, but \"{}\" has {}", shape[0], first_->first, count));
    }
    if (sample && !Fits(shape, *sample)) {
      Throw(name, fmt::format("has shape {}, but the model's input \"{}\" takes {}",
                              ShapeToString(shape), names[1], ShapeToString(*sample)));
    }
    return array;
  }

 private:
  // As in Keras, a last axis of size 1 may be left out or added.
  static bool Fits(Shape given, Shape wanted) {
    if (given.size() == wanted.size() + 1 && given.back() == 1) given.pop_back();
    if (wanted.size() == given.size() + 1 && wanted.back() == 1) wanted.pop_back();
    return std::ranges::equal(given | std::views::drop(1), wanted | std::views::drop(1),
                              [](int64_t a, int64_t b) { return a == b || b == kNone; });
  }

  [[noreturn]] void Throw(const std::string& name, std::string_view fault) const {
    throw Error(fmt::format("The array \"{}\" in \"{}\" {}.", name, path_, fault));
  }

  [[noreturn]] void ThrowAbsent(const Names& names, std::string_view role) const {
    std::string present;
    for (const auto& [name, array] : arrays_)
      present += (present.empty() ? "\"" : ", \"") + name + '"';
    throw Error(fmt::format("\"{}\" has no array \"{}\"{} for {}. It holds {}.", path_, names[0],
                            names.size() > 1 ? " or \"" + names[1] + '"' : "", role,
                            present.empty() ? "none" : present));
  }

  std::string path_;
  NamedArrays arrays_;
  std::map<std::string, std::string> unusable_;  // Why each of the others is not of numbers.
  const NamedArrays::value_type* first_ = nullptr;
};

DataFile OpenNpz(const std::string& path) {
  std::map<std::string, std::string> unusable;
  NamedArrays arrays = formats::ParseFile(
      path, [&](const Array& bytes) { return formats::DecodeNpz(bytes, &unusable); });
  return {std::move(arrays), path, std::move(unusable)};
}

void ReadTargets(DataFile& file, const Model& model, bool by_name, Samples& samples) {
  const std::vector<training::Output> outputs = OutputsOf(model);
  const auto has_only_metrics = [](const training::Output& output) {
    return !output.loss && !(output.metrics.empty() && output.weighted_metrics.empty());
  };
  const bool needs_all = std::ranges::any_of(outputs, has_only_metrics);
  bool is_weighted = false;
  for (size_t i = 0; i < outputs.size(); ++i) is_weighted |= file.Has(fmt::format("w{}", i));

  std::vector<Names> wanted;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].loss || needs_all) wanted.push_back({fmt::format("y{}", i), outputs[i].name});
  }
  const std::vector<std::string> chosen = file.Resolve(wanted, by_name);
  std::vector<Array> targets;
  std::vector<Array> weights;
  for (size_t i = 0; i < wanted.size(); ++i) {
    targets.push_back(file.Take(chosen[i], wanted[i], "the targets"));
    const std::string weight = 'w' + wanted[i][0].substr(1);
    if (is_weighted) weights.push_back(file.Take(weight, {weight}, "the sample weights"));
  }
  samples.y = targets;
  samples.sample_weight = weights;
}

Samples Pick(DataFile file, const Model& model, bool with_targets, bool by_name) {
  const std::vector<Tensor> declared = model.inputs();
  const std::vector<Names> wanted = InputNames(model);
  std::vector<Array> inputs;
  for (size_t i = 0; const std::string& name : file.Resolve(wanted, by_name)) {
    inputs.push_back(file.Take(name, wanted[i], "the model's input", declared[i].shape()));
    ++i;
  }
  Samples samples = {.x = model.input().Unflatten(inputs)};
  if (with_targets) ReadTargets(file, model, by_name, samples);
  return samples;
}

// "None,28,28,1"
Shape ParseShape(std::string_view text) {
  Shape shape;
  for (const auto piece : text | std::views::split(',')) {
    const std::string_view word(piece.begin(), piece.end());
    int64_t& size = shape.emplace_back(kNone);
    if (word == "None") continue;
    const bool is_bound = word.starts_with("..");
    if (std::from_chars(word.begin() + (is_bound ? 2 : 0), word.end(), size).ptr != word.end() ||
        size < 1) {
      throw Error(fmt::format(
          "--shape has \"{}\" where a positive size, None, or a bound such as ..256 should be.",
          word));
    }
    if (is_bound) size = UpTo(size);
  }
  return shape;
}

std::vector<TensorSpec> FlaggedInputs(const Flags& flags, const Program& program) {
  const std::vector<Names> names = InputNames(program);
  std::vector<TensorSpec> specs = FlaggedShapes(flags, program);
  const auto has_batch = [&](const TensorSpec& x) {
    return !x.shape.empty() && (x.shape[0] == kNone || program.source().takes_batches);
  };
  if (flags.batch && std::ranges::none_of(specs, has_batch))
    throw Error(
        fmt::format("No input of \"{}\" has a free first axis for --batch to set.", flags.model));
  for (size_t i = 0; i < specs.size(); ++i) {
    Shape& shape = specs[i].shape;
    if (std::ranges::any_of(shape, [](int64_t size) { return size < kNone; }))
      throw Error(
          "A bound such as ..256 is for `kerf compile`. Here --shape describes one batch, so give "
          "a size.");
    if (has_batch(specs[i])) shape[0] = flags.batch.value_or(shape[0] == kNone ? 1 : shape[0]);
    if (ElementCount(shape) == kNone) {
      throw Error(
          fmt::format("The input \"{}\" has free axes in {}. Give their sizes with --shape {}=....",
                      names[i][1], ShapeToString(shape), names[i][0]));
    }
  }
  return specs;
}

// Floats from 0 to 1 suit every loss, and the integers 0 and 1 every vocabulary and set of classes.
Array RandomArray(const TensorSpec& spec, std::mt19937& random) {
  Array array = Array::Uninitialized(spec.shape);
  std::uniform_real_distribution<float> uniform(0, 1);
  for (float& x : array.values<float>()) {
    x = IsFloat(spec.dtype) ? uniform(random) : std::round(uniform(random));
  }
  return array.AsType(spec.dtype);
}

// An input that no flag shapes takes what the others were given for a size of the same name.
void SpreadNamedSizes(const Program& program, const std::set<size_t>& flagged,
                      std::vector<TensorSpec>& specs) {
  const std::vector<Names>& names = program.source().size_names;
  std::map<std::string, int64_t> given;
  for (const bool gives : {true, false}) {
    for (size_t i = 0; i < names.size(); ++i) {
      for (size_t axis = 0;
           flagged.contains(i) == gives && axis < std::min(names[i].size(), specs[i].shape.size());
           ++axis) {
        const std::string& name = names[i][axis];
        if (gives && !name.empty()) given.emplace(name, specs[i].shape[axis]);
        if (!gives && given.contains(name)) specs[i].shape[axis] = given[name];
      }
    }
  }
}

}  // namespace

Samples PickSamples(NamedArrays arrays, const std::string& path, const Model& model,
                    bool with_targets) {
  return Pick(DataFile(std::move(arrays), path), model, with_targets, /*by_name=*/false);
}

Samples ReadNpz(const std::string& path, const Model& model, bool with_targets) {
  return Pick(OpenNpz(path), model, with_targets, /*by_name=*/true);
}

bool HoldsTargets(const std::string& path, const Model& model) {
  const DataFile file = OpenNpz(path);
  const Program program = model;
  return file.Has("y0") ||
         std::ranges::any_of(program.source().output_names,
                             [&](const std::string& name) { return file.Has(name); });
}

std::vector<Array> ReadArguments(const std::string& path, const Program& program) {
  const DataFile file = OpenNpz(path);
  const std::vector<Names> wanted = InputNames(program);
  std::vector<Array> arguments;
  for (const std::string& name : file.Resolve(wanted, /*by_name=*/true)) {
    const size_t i = arguments.size();
    arguments.push_back(
        file.Whole(name, wanted[i], "the program's input").AsType(program.inputs()[i].dtype));
  }
  return arguments;
}

std::vector<TensorSpec> FlaggedShapes(const Flags& flags, const Program& program) {
  const std::vector<Names> names = InputNames(program);
  std::vector<TensorSpec> specs = program.inputs().Flatten();
  std::set<size_t> flagged;
  for (const std::string& flag : flags.shapes) {
    const size_t equals = flag.rfind('=');
    const std::string name = flag.substr(0, equals);
    auto input = std::ranges::find_if(names, [&](const Names& some) {
      return std::find(some.begin() + 1, some.end(), name) != some.end();
    });
    if (input == names.end())
      input = std::ranges::find(names, name, [](auto& some) { return some[0]; });
    if (equals == std::string::npos || input == names.end()) {
      throw Error(fmt::format(
          "--shape \"{}\" does not start with an input's name and \"=\", as x0=None,28,28 does.",
          flag));
    }
    specs[input - names.begin()].shape = ParseShape(std::string_view(flag).substr(equals + 1));
    flagged.insert(input - names.begin());
  }
  SpreadNamedSizes(program, flagged, specs);
  return specs;
}

Arrays RandomArrays(const TensorSpecs& specs) {
  std::mt19937 random;
  return specs.Map([&](const TensorSpec& spec) { return RandomArray(spec, random); });
}

Samples OneBatch(const Flags& flags, const Program& program) {
  if (flags.data.empty()) {
    const TensorSpecs x = program.inputs().Unflatten(FlaggedInputs(flags, program));
    const Arrays made =
        RandomArrays({x, flags.train ? program.source().TargetsFor(x) : TensorSpecs()});
    return {made.at(0), made.at(1)};
  }
  const auto* layered = dynamic_cast<const training::ModelSource*>(&program.source());
  const bool is_imported =
      layered != nullptr && training::ImportedModel::Of(layered->model()) != nullptr;
  if (layered == nullptr || (is_imported && !flags.batch && !flags.train)) {
    if (flags.batch)
      throw Error("IR takes the arrays of --input whole, and so no --batch beside it.");
    return {ReadArguments(flags.data, program)};
  }
  Samples samples = ReadNpz(flags.data, layered->model(), flags.train);
  if (!flags.batch) return samples;
  const int64_t count = CountSamples(samples);
  if (*flags.batch > count) {
    throw Error(fmt::format("--batch is {}, but \"{}\" has only {} samples.", *flags.batch,
                            flags.data, count));
  }
  return SliceSamples(samples, 0, *flags.batch);
}

}  // namespace kerf::cli
