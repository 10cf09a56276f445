#include "kerf/data/image_folder.h"

#include <fmt/format.h>

#include "data/classes.h"
#include "data/media_files.h"
#include "kerf/formats/image.h"

namespace kerf {

std::vector<std::string> ImageFolder::ClassesIn(const std::string& folder) {
  return data::ClassesIn(folder);
}

ImageFolder::ImageFolder(const std::string& folder, ImageFolderOptions options)
    : options_(std::move(options)) {
  std::vector<std::string>& classes = options_.class_names;
  if (classes.empty()) classes = ClassesIn(folder);
  const std::string& mode = options_.label_mode;
  if (mode != "int" && mode != "categorical" && mode != "binary") {
    throw Error(
        fmt::format("label_mode is \"int\", \"categorical\" or \"binary\", not \"{}\".", mode));
  }
  if (mode == "binary" && classes.size() != 2) {
    throw Error(
        fmt::format("Binary labels need two classes, but \"{}\" has {}.", folder, classes.size()));
  }
  for (const auto& [path, label] : data::ListByClass(folder, classes, data::ImagesIn))
    images_.push_back({path, label});
}

Samples ImageFolder::Get(std::span<const int64_t> indices) {
  const int64_t count = std::ssize(indices);
  const bool is_one_hot = options_.label_mode == "categorical";
  const int64_t columns = is_one_hot ? std::ssize(options_.class_names) : 1;
  std::vector<std::string> paths;
  Array y = Array::Zeros({count, columns});
  for (int64_t row = 0; row < count; ++row) {
    const Image& image = images_.at(indices[row]);
    paths.push_back(image.path);
    y.data<float>()[row * columns + (is_one_hot ? image.label : 0)] =
        is_one_hot ? 1 : static_cast<float>(image.label);
  }
  return {LoadImages(paths, {options_.image_size, options_.color_mode}),
          options_.label_mode == "int" ? y.Reshape({count}).AsType(DType::kInt32) : y};
}

}  // namespace kerf
