#include "data/array_files.h"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "base/wording.h"
#include "formats/file.h"
#include "formats/numpy.h"
#include "kerf/formats/array_file.h"

namespace kerf::data {
namespace {

// What one array may be called. The first is its letter and number.
using Names = std::vector<std::string>;

class ArrayFile {
 public:
  ArrayFile(NamedArrays arrays, std::string path, std::map<std::string, std::string> unusable = {})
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

  // The array must fit `input` after its first axis, as far as its shape is known.
  Array Take(const std::string& chosen, const Names& names, std::string_view role,
             const std::optional<TensorSpec>& input = {}) {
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
    if (const bool is_text = array.dtype() == DType::kString;
        is_text != (input && input->dtype == DType::kString))
      Throw(name, fmt::format("holds {}, but {} must be {}", is_text ? "text" : "numbers", role,
                              is_text ? "numbers" : "text"));
    if (input && !Fits(shape, input->shape)) {
      Throw(name, fmt::format("has shape {}, but the model's input \"{}\" takes {}",
                              ShapeToString(shape), names[1], ShapeToString(input->shape)));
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

ArrayFile OpenNpz(const std::string& path) {
  std::map<std::string, std::string> unusable;
  NamedArrays arrays = formats::ParseFile(
      path, [&](const Array& bytes) { return formats::DecodeNpz(bytes, &unusable); });
  return {std::move(arrays), path, std::move(unusable)};
}

Array LoadArray(const std::string& path) {
  const bool is_npy = formats::AsText(formats::ReadFile(path)).starts_with("\x93NUMPY");
  return is_npy ? LoadNpy(path) : LoadIdx(path);
}

void ReadTargets(ArrayFile& file, const Ports& ports, bool by_name, Samples& samples) {
  const std::vector<Ports::Output>& outputs = ports.outputs;
  const bool needs_all = std::ranges::any_of(
      outputs, [](const Ports::Output& output) { return !output.has_loss && output.has_metrics; });
  bool is_weighted = false;
  for (size_t i = 0; i < outputs.size(); ++i) is_weighted |= file.Has(fmt::format("w{}", i));

  std::vector<Names> wanted;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].has_loss || needs_all)
      wanted.push_back({fmt::format("y{}", i), outputs[i].name});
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

Samples Pick(ArrayFile file, const Ports& ports, bool with_targets, bool by_name) {
  const std::vector<TensorSpec> declared = ports.inputs.Flatten();
  const std::vector<Names> wanted = InputNames(ports);
  std::vector<Array> inputs;
  for (size_t i = 0; const std::string& name : file.Resolve(wanted, by_name)) {
    inputs.push_back(file.Take(name, wanted[i], "the model's input", declared[i]));
    ++i;
  }
  Samples samples = {.x = ports.inputs.Unflatten(inputs)};
  if (with_targets) ReadTargets(file, ports, by_name, samples);
  return samples;
}

}  // namespace

std::vector<Names> InputNames(const Ports& ports) {
  std::vector<Names> names;
  for (const std::string& name : ports.input_names)
    names.push_back({fmt::format("x{}", names.size()), name});
  if (ports.inputs.is_map() && ports.inputs.size() == names.size()) {
    for (size_t i = 0; i < names.size(); ++i)
      names[i].insert(names[i].begin() + 1, ports.inputs.keys()[i]);
  }
  return names;
}

Samples ReadNpz(const std::string& path, const Ports& ports, bool with_targets) {
  return Pick(OpenNpz(path), ports, with_targets, /*by_name=*/true);
}

bool HoldsTargets(const std::string& path, const Ports& ports) {
  const ArrayFile file = OpenNpz(path);
  return file.Has("y0") || std::ranges::any_of(ports.outputs, [&](const Ports::Output& y) {
           return file.Has(y.name);
         });
}

Samples ReadArrays(const std::string& path, const Names& labels, const Ports& ports,
                   bool with_targets) {
  if (with_targets && labels.empty() &&
      std::ranges::any_of(ports.outputs, &Ports::Output::has_loss)) {
    throw Error(
        fmt::format("\"{}\" is one array. Name the file of its targets with {}.", path,
                    ForInterface("--labels, or --validation-labels", "`labels`", "`.labels`")));
  }
  NamedArrays arrays = {{"x0", LoadArray(path)}};
  std::string paths = path;
  for (const std::string& file : labels) {
    arrays.emplace(fmt::format("y{}", arrays.size() - 1), LoadArray(file));
    paths += "\" and \"" + file;
  }
  return Pick(ArrayFile(std::move(arrays), paths), ports, with_targets, /*by_name=*/false);
}

std::vector<Array> ReadArguments(const std::string& path, const Ports& ports) {
  const ArrayFile file = OpenNpz(path);
  const std::vector<Names> wanted = InputNames(ports);
  std::vector<Array> arguments;
  for (const std::string& name : file.Resolve(wanted, /*by_name=*/true)) {
    const size_t i = arguments.size();
    arguments.push_back(
        file.Whole(name, wanted[i], "the program's input").AsType(ports.inputs[i].dtype));
  }
  return arguments;
}

}  // namespace kerf::data
