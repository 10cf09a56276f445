// Images on disk, in a subfolder for each class, read a batch at a time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"

namespace kerf {

struct ImageFolderOptions {
  Shape image_size = {256, 256};
  std::string color_mode = "rgb";  // Or "grayscale" or "rgba".
  std::string label_mode = "int";  // Or "categorical" (one-hot) or "binary".
  // In the order of their numbers. By default, the subfolders' names, sorted. Other subfolders are
  // left out.
  std::vector<std::string> class_names{};
};

// Images come as LoadImage gives them. The classes are spread evenly through the samples, so that
// validation_split holds out its share of each.
class KERF_API ImageFolder : public Dataset {
 public:
  explicit ImageFolder(const std::string& folder, ImageFolderOptions options = {});

  // The subfolders' names, sorted.
  static std::vector<std::string> ClassesIn(const std::string& folder);

  const std::vector<std::string>& class_names() const { return options_.class_names; }
  const std::string& path(std::int64_t index) const { return images_.at(index).path; }
  std::int32_t label(std::int64_t index) const { return images_.at(index).label; }

  std::int64_t size() const override { return std::ssize(images_); }
  Samples Get(std::span<const std::int64_t> indices) override;

 private:
  struct Image {
    std::string path;
    std::int32_t label;
  };

  ImageFolderOptions options_;
  std::vector<Image> images_;
};

}  // namespace kerf
