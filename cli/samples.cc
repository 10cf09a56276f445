#include "cli/samples.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <random>
#include <ranges>
#include <set>

#include "data/array_files.h"
#include "data/samples.h"
#include "kerf/training/model_data.h"
#include "training/imported_model.h"
#include "training/model_program.h"

namespace kerf::cli {
namespace {

using Names = std::vector<std::string>;

// "None,28,28,1"
Shape ParseShape(std::string_view text) {
  Shape shape;
  for (const auto piece : text | std::views::split(',')) {
    const std::string_view word(piece.begin(), piece.end());
    int64_t& size = shape.emplace_back(kNone);
    if (word == "None") continue;
    const bool is_bound = word.starts_with("..");
    if (!absl::SimpleAtoi(word.substr(is_bound ? 2 : 0), &size) || size < 1) {
      throw Error(fmt::format(
          "--shape has \"{}\" where a positive size, None, or a bound such as ..256 should be.",
          word));
    }
    if (is_bound) size = UpTo(size);
  }
  return shape;
}

std::vector<TensorSpec> FlaggedInputs(const Flags& flags, const Program& program) {
  const std::vector<Names> names = data::InputNames(PortsOf(program));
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
      throw Error(fmt::format(
          "The input \"{}\" has free axes in {}. Give each a size, as in --shape {}=None,32.",
          names[i][1], ShapeToString(shape), names[i][0]));
    }
  }
  return specs;
}

// Floats from 0 to 1 suit every loss, and the integers 0 and 1 every vocabulary and set of classes.
Array RandomArray(const TensorSpec& spec, std::mt19937& random) {
  if (spec.dtype == DType::kString)
    return Array::Strings(Names(ElementCount(spec.shape), "a few words")).Reshape(spec.shape);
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

Ports PortsOf(const Program& program) { return {program.inputs(), program.input_names()}; }

std::vector<TensorSpec> FlaggedShapes(const Flags& flags, const Program& program) {
  const std::vector<Names> names = data::InputNames(PortsOf(program));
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
    return {data::ReadArguments(flags.data, PortsOf(program))};
  }
  Samples samples = data::ReadNpz(flags.data, kerf::PortsOf(layered->model()), flags.train);
  if (!flags.batch) return samples;
  const int64_t count = CountSamples(samples);
  if (*flags.batch > count) {
    throw Error(fmt::format("--batch is {}, but \"{}\" has only {} samples.", *flags.batch,
                            flags.data, count));
  }
  return SliceSamples(samples, 0, *flags.batch);
}

}  // namespace kerf::cli
