#include "data/file_set.h"

#include <algorithm>
#include <optional>

#include "base/wording.h"

namespace kerf::data {
namespace {

class FileSet final : public Dataset {
 public:
  FileSet(std::vector<LabelledFile> files, Loader load, std::optional<Ports::Output> output = {})
      : files_(std::move(files)), load_(std::move(load)), output_(std::move(output)) {}

  int64_t size() const override { return std::ssize(files_); }
  Samples Get(std::span<const int64_t> indices) override {
    Names paths;
    std::vector<float> labels;
    for (const int64_t index : indices) {
      paths.push_back(files_.at(index).path);
      labels.push_back(static_cast<float>(files_[index].label));
    }
    if (!output_) return {load_(paths)};
    return {load_(paths), AsTargets(Array({std::ssize(labels)}, labels), *output_)};
  }

 private:
  std::vector<LabelledFile> files_;
  Loader load_;
  std::optional<Ports::Output> output_;
};

}  // namespace

Reading Unlabelled(const Names& paths, const Loader& load) {
  std::vector<LabelledFile> files;
  for (const std::string& path : paths) files.push_back({path, 0});
  return {FileSet(std::move(files), load), {{"file", paths}}};
}

Reading Labelled(std::vector<LabelledFile> files, const Loader& load, const Ports::Output& output) {
  return {FileSet(std::move(files), load, output)};
}

std::vector<LabelledFile> FilesByClass(const std::string& folder, Names (*list)(const std::string&),
                                       const DataFileOptions& options, const Ports& ports,
                                       Schema& schema) {
  if (ports.outputs.size() != 1 || ports.outputs[0].shape.size() != 2)
    throw Error("A folder gives one class for each file, for a model with one output of scores.");
  Names classes = KnownClasses(schema, 0);
  // Only --class leaves subfolders out.
  const Names found = options.classes.empty() ? ClassesIn(folder) : classes;
  if (classes.empty()) classes = found;
  for (const std::string& name : found) {
    if (std::ranges::count(classes, name) > 0) continue;
    throw Error(
        Worded("\"{}/{}\" is none of the model's classes. To leave it out, list them with --class.",
               folder, name));
  }
  AdoptClasses(classes, folder, 0, ports, schema);
  return ListByClass(folder, classes, list);
}

}  // namespace kerf::data
