#include <fmt/format.h>

#include <filesystem>

#include "data/file_set.h"
#include "data/media_files.h"
#include "kerf/formats/image.h"

namespace kerf::data {
namespace {

ImageOptions ImageOptionsFor(const Ports& ports) {
  const std::vector<TensorSpec> inputs = ports.inputs.Flatten();
  Shape shape = inputs.at(0).shape;
  if (shape.size() == 3) shape.push_back(1);
  const std::map<int64_t, std::string> modes = {{1, "grayscale"}, {3, "rgb"}, {4, "rgba"}};
  if (inputs.size() != 1 || shape.size() != 4 || !modes.contains(shape[3])) {
    throw Error(fmt::format(
        "Images need a model with one input of shape (None, height, width, 1, 3 or 4), but this "
        "one has {}, the first of shape {}.",
        inputs.size(), ShapeToString(inputs[0].shape)));
  }
  const bool is_free = shape[1] == kNone || shape[2] == kNone;
  return {is_free ? Shape() : Shape{shape[1], shape[2]}, modes.at(shape[3])};
}

}  // namespace

Names ImagesIn(const std::string& folder) {
  Names paths = ListImages(folder);
  if (paths.empty())
    throw Error(fmt::format("\"{}\" holds no PNG, JPEG, GIF or BMP images.", folder));
  return paths;
}

Reading ReadImages(const std::string& path, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema) {
  const bool is_folder = std::filesystem::is_directory(path);
  if (with_targets && !is_folder)
    throw Error(
        fmt::format("\"{}\" is one image. Give a folder with a subfolder for each class.", path));
  const auto load = [image = ImageOptionsFor(ports)](const Names& paths) {
    return LoadImages(paths, image);
  };
  if (!with_targets) return Unlabelled(is_folder ? ImagesIn(path) : Names{path}, load);
  std::vector<LabelledFile> files = FilesByClass(path, ImagesIn, options, ports, schema);
  return Labelled(std::move(files), load, ports.outputs[0]);
}

}  // namespace kerf::data
