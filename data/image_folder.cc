#include "kerf/data/image_folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "kerf/formats/image.h"

namespace kerf {

namespace fs = std::filesystem;

std::vector<std::string> ImageFolder::ClassesIn(const std::string& folder) {
  std::error_code failure;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with('.')) names.push_back(name);
  }
  if (failure) throw Error(fmt::format("Cannot list \"{}\". {}.", folder, failure.message()));
  if (names.empty()) {
    throw Error(fmt::format("\"{}\" has no subfolders. Put each class's images in one.", folder));
  }
  std::ranges::sort(names);
  return names;
}

ImageFolder::ImageFolder(const std::string& folder, ImageFolderOptions options)
    : options_(std::move(options)) {
  const std::vector<std::string> subfolders = ClassesIn(folder);
  std::vector<std::string>& classes = options_.class_names;
  if (classes.empty()) classes = subfolders;
  const std::string& mode = options_.label_mode;
  if (mode != "int" && mode != "categorical" && mode != "binary") {
    throw Error(
        fmt::format("label_mode is \"int\", \"categorical\" or \"binary\", not \"{}\".", mode));
  }
  if (mode == "binary" && classes.size() != 2) {
    throw Error(
        fmt::format("Binary labels need two classes, but \"{}\" has {}.", folder, classes.size()));
  }
  const auto is_absent = [&](const std::string& name) {
    return !std::ranges::binary_search(subfolders, name);
  };
  for (const std::string& name : subfolders) {
    const std::string subfolder = fs::path(folder) / name;
    const auto label = std::ranges::find(classes, name);
    if (label == classes.end()) {
      // The classes may be some of the subfolders, or the reverse. If neither, one is misspelt.
      if (std::ranges::none_of(classes, is_absent)) continue;
      throw Error(
          fmt::format("\"{}\" is none of the classes {}.", subfolder, fmt::join(classes, ", ")));
    }
    const std::vector<std::string> paths = ListImages(subfolder);
    if (paths.empty())
      throw Error(fmt::format("\"{}\" holds no PNG, JPEG, GIF or BMP images.", subfolder));
    for (double place = 0.5; const std::string& path : paths) {
      images_.push_back({path, static_cast<int32_t>(label - classes.begin()),
                         place++ / static_cast<double>(paths.size())});
    }
  }
  std::ranges::stable_sort(images_, {}, &Image::place_in_class);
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
