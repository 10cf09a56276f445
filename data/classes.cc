#include "data/classes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <map>

#include "base/wording.h"
#include "data/samples.h"
#include "kerf/tensor/ops.h"

namespace kerf::data {

namespace fs = std::filesystem;

int64_t CountClasses(const Ports::Output& output) {
  const int64_t size = SampleSize(output.shape);
  return output.class_count.value_or(size == 1 ? 2 : size);
}

bool TakesOneHot(const Ports::Output& output) {
  return !output.class_count && SampleSize(output.shape) > 1;
}

Array AsTargets(const Array& labels, const Ports::Output& output) {
  if (output.class_count) return labels.AsType(DType::kInt32);
  return TakesOneHot(output) ? OneHot(labels.AsType(DType::kInt32), CountClasses(output)).ToArray()
                             : labels.Reshape({-1, 1});
}

Names KnownClasses(const Schema& schema, size_t output) {
  return output < schema.classes.size() ? schema.classes[output] : Names();
}

void AdoptClasses(const Names& names, const std::string& path, size_t index, const Ports& ports,
                  Schema& schema) {
  const Ports::Output& output = ports.outputs.at(index);
  schema.classes.resize(ports.outputs.size());
  schema.thresholds.resize(ports.outputs.size());
  schema.thresholds[index] = output.threshold;
  if (!schema.classes[index].empty()) return;
  if (std::ssize(names) != CountClasses(output)) {
    throw Error(Worded(
        "\"{}\" has {} classes, but the output \"{}\" of shape {} is for {}. If some are absent, "
        "list them all with --class.",
        path, names.size(), output.name, ShapeToString(output.shape), CountClasses(output)));
  }
  schema.classes[index] = names;
}

Names ClassesIn(const std::string& folder) {
  std::error_code failure;
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with('.')) names.push_back(name);
  }
  if (failure) throw Error(fmt::format("Cannot list \"{}\". {}.", folder, failure.message()));
  if (names.empty())
    throw Error(fmt::format("\"{}\" has no subfolders. Put each class's files in one.", folder));
  std::ranges::sort(names);
  return names;
}

std::vector<LabelledFile> ListByClass(const std::string& folder, const Names& classes,
                                      const std::function<Names(const std::string&)>& list) {
  const Names subfolders = ClassesIn(folder);
  const auto is_absent = [&](const std::string& name) {
    return !std::ranges::binary_search(subfolders, name);
  };
  std::multimap<double, LabelledFile> by_place_in_class;
  for (const std::string& name : subfolders) {
    const std::string subfolder = fs::path(folder) / name;
    const auto label = static_cast<int32_t>(std::ranges::find(classes, name) - classes.begin());
    if (label == std::ssize(classes)) {
      // The classes may be some of the subfolders, or the reverse. If neither, one is misspelt.
      if (std::ranges::none_of(classes, is_absent)) continue;
      throw Error(
          fmt::format("\"{}\" is none of the classes {}.", subfolder, fmt::join(classes, ", ")));
    }
    const Names paths = list(subfolder);
    for (double place = 0.5; const std::string& path : paths)
      by_place_in_class.insert({place++ / static_cast<double>(paths.size()), {path, label}});
  }
  std::vector<LabelledFile> files;
  files.reserve(by_place_in_class.size());
  for (auto& [place, file] : by_place_in_class) files.push_back(std::move(file));
  return files;
}

}  // namespace kerf::data
