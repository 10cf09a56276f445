#include "kerf/formats/image.h"

#include <fmt/format.h>

#include <set>

#include "formats/file.h"
#include "formats/image_decoders.h"

namespace kerf {
namespace {

// Where an output pixel's centre falls between two of the input's. It is found in float32, as
// TensorFlow does.
struct Between {
  Between(int64_t place, int64_t output_size, int64_t input_size) {
    const float scale = static_cast<float>(input_size) / static_cast<float>(output_size);
    const float centre = std::max((static_cast<float>(place) + 0.5f) * scale - 0.5f, 0.0f);
    low = std::min(static_cast<int64_t>(centre), input_size - 1);
    high = std::min(low + 1, input_size - 1);
    fraction = centre - static_cast<float>(low);
  }

  float Mix(float at_low, float at_high) const { return at_low + (at_high - at_low) * fraction; }

  int64_t low, high;
  float fraction;
};

Array Resample(const Array& pixels, const Shape& size, int64_t channels) {
  const uint8_t* source = pixels.data<uint8_t>();
  const int64_t source_width = pixels.shape()[1];
  const auto value = [&](int64_t y, int64_t x, int64_t channel) -> float {
    return source[(y * source_width + x) * channels + channel];
  };
  std::vector<Between> columns;
  for (int64_t x = 0; x < size[1]; ++x) columns.emplace_back(x, size[1], source_width);
  Array image = Array::Uninitialized({size[0], size[1], channels});
  float* next = image.data<float>();
  for (int64_t row = 0; row < size[0]; ++row) {
    const Between y(row, size[0], pixels.shape()[0]);
    for (const Between& x : columns) {
      for (int64_t c = 0; c < channels; ++c) {
        *next++ = y.Mix(x.Mix(value(y.low, x.low, c), value(y.low, x.high, c)),
                        x.Mix(value(y.high, x.low, c), value(y.high, x.high, c)));
      }
    }
  }
  return image;
}

int ChannelsOf(const std::string& color_mode) {
  if (color_mode == "grayscale") return 1;
  if (color_mode == "rgb") return 3;
  if (color_mode == "rgba") return 4;
  throw Error(
      fmt::format("color_mode is \"grayscale\", \"rgb\" or \"rgba\", not \"{}\".", color_mode));
}

}  // namespace

Array LoadImage(const std::string& path, const ImageOptions& options) {
  const int channels = ChannelsOf(options.color_mode);
  const Shape& size = options.image_size;
  if (!size.empty() && (size.size() != 2 || std::ranges::min(size) < 1)) {
    throw Error(fmt::format("image_size is a height and a width, not {}.", ShapeToString(size)));
  }
  const Array pixels = formats::ParseFile(path, [&](const Array& bytes) {
    return formats::DecodeImage(formats::AsText(bytes), channels);
  });
  return Resample(pixels, size.empty() ? pixels.shape() : size, channels);
}

Array LoadImages(const std::vector<std::string>& paths, const ImageOptions& options) {
  Array images;
  for (size_t row = 0; row < paths.size(); ++row) {
    const Array image = LoadImage(paths[row], options);
    Shape shape = image.shape();
    shape.insert(shape.begin(), std::ssize(paths));
    if (row == 0) images = Array::Uninitialized(shape);
    if (shape != images.shape()) {
      throw Error(
          fmt::format("\"{}\" and \"{}\" differ in size. Fix the size, or use batches of one.",
                      paths[0], paths[row]));
    }
    std::copy_n(image.bytes(), image.byte_size(), images.bytes() + row * image.byte_size());
  }
  return images;
}

std::vector<std::string> ListImages(const std::string& folder) {
  static const std::set<std::string> other_images = {".avif", ".heic", ".jfif", ".jp2",  ".jxl",
                                                     ".pgm",  ".ppm",  ".tif",  ".tiff", ".webp"};
  std::vector<std::string> paths, left_out;
  formats::VisitFiles(folder, [&](const std::string& path, const std::string& ending) {
    if (formats::IsImageEnding(ending)) paths.push_back(path);
    if (other_images.contains(ending)) left_out.push_back(path);
    return true;
  });
  if (!left_out.empty()) {
    const std::string warning = fmt::format(
        "Warning: as in Keras, only PNG, JPEG, GIF and BMP files are read. That leaves out {}, "
        "such as \"{}\".\n",
        left_out.size(), std::ranges::min(left_out));
    std::fputs(warning.c_str(), stderr);
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace kerf
