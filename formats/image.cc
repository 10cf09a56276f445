#include "kerf/formats/image.h"

#include <fmt/format.h>
#include <png.h>
#include <turbojpeg.h>

#include <cmath>
#include <cstring>
#include <filesystem>

#include "formats/file.h"
#include "ir/limits.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kRgba = 4;

// uint8 of shape (height, width, 4).
Array NewPixels(int64_t height, int64_t width) {
  if (height < 1 || width < 1) throw Error("It is a damaged image, which has no size.");
  if (height * width > limits::kPixels) {
    throw Error(fmt::format("The image claims {} by {} pixels, and the limit is {} in all.", width,
                            height, limits::kPixels));
  }
  return Array::Uninitialized({height, width, kRgba}, DType::kUInt8);
}

// libpng reports errors by longjmp, so all that has a destructor lives here, outside that frame.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes) : rest_(bytes) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Array Decode() {
    if (setjmp(png_jmpbuf(png_)) != 0) throw Error("It is a damaged PNG image: " + failure_ + ".");
    png_set_read_fn(png_, this, Read);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xff, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    pixels_ = NewPixels(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    const int64_t height = pixels_.shape()[0];
    for (int64_t i = 0; i < passes * height; ++i) {
      png_read_row(png_, pixels_.data<uint8_t>() + i % height * pixels_.shape()[1] * kRgba,
                   nullptr);
    }
    return pixels_;
  }

 private:
  static void Read(png_structp png, png_bytep destination, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    std::memcpy(destination, rest.data(), count);
    rest.remove_prefix(count);
  }
  static void Fail(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->failure_ = message;
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::string failure_;
  Array pixels_;
  png_structp png_ =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, const char*) {});
  png_infop info_ = png_create_info_struct(png_);
};

Array DecodeJpeg(const Array& bytes) {
  const std::unique_ptr<void, void (*)(void*)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string_view message = tj3GetErrorStr(decoder.get());
    // Many cameras leave stray bytes between segments, which lose no pixel.
    if (tj3GetErrorCode(decoder.get()) == TJERR_WARNING &&
        message.find("extraneous bytes") != std::string_view::npos) {
      return;
    }
    throw Error(fmt::format("It is a damaged or unusual JPEG image: {}.", message));
  };
  check(tj3DecompressHeader(decoder.get(), bytes.data<uint8_t>(), bytes.byte_size()));
  Array pixels = NewPixels(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                           tj3Get(decoder.get(), TJPARAM_JPEGWIDTH));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool is_ink = space == TJCS_CMYK || space == TJCS_YCCK;
  check(tj3Decompress8(decoder.get(), bytes.data<uint8_t>(), bytes.byte_size(),
                       pixels.data<uint8_t>(), 0, is_ink ? TJPF_CMYK : TJPF_RGBA));
  // Adobe's software, which writes these, stores the inks inverted.
  for (int64_t i = 0; is_ink && i < pixels.size(); i += kRgba) {
    uint8_t* pixel = pixels.data<uint8_t>() + i;
    for (int c = 0; c < 3; ++c) pixel[c] = pixel[c] * pixel[3] / 255;
    pixel[3] = 255;
  }
  return pixels;
}

// Where an output pixel's centre falls between two of the input's.
struct Between {
  Between(int64_t place, int64_t output_size, int64_t input_size) {
    const double scale = static_cast<double>(input_size) / static_cast<double>(output_size);
    const double centre = std::max((static_cast<double>(place) + 0.5) * scale - 0.5, 0.0);
    low = static_cast<int64_t>(centre);
    high = std::min(low + 1, input_size - 1);
    fraction = static_cast<float>(centre - static_cast<double>(low));
  }

  float Mix(float at_low, float at_high) const { return at_low + (at_high - at_low) * fraction; }

  int64_t low, high;
  float fraction;
};

Array Resample(const Array& pixels, const Shape& size, int64_t channels) {
  const uint8_t* source = pixels.data<uint8_t>();
  const int64_t source_width = pixels.shape()[1];
  const auto value = [&](int64_t y, int64_t x, int64_t channel) -> float {
    const uint8_t* pixel = source + (y * source_width + x) * kRgba;
    if (channels > 1) return pixel[channel];
    const int luma = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
    return static_cast<float>(luma);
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

int64_t ChannelsOf(const std::string& color_mode) {
  if (color_mode == "grayscale") return 1;
  if (color_mode == "rgb") return 3;
  if (color_mode == "rgba") return kRgba;
  throw Error(
      fmt::format("color_mode is \"grayscale\", \"rgb\" or \"rgba\", not \"{}\".", color_mode));
}

}  // namespace

Array LoadImage(const std::string& path, const ImageOptions& options) {
  const int64_t channels = ChannelsOf(options.color_mode);
  const Shape& size = options.image_size;
  if (!size.empty() && (size.size() != 2 || std::ranges::min(size) < 1)) {
    throw Error(fmt::format("image_size is a height and a width, not {}.", ShapeToString(size)));
  }
  const Array pixels = formats::ParseFile(path, [](const Array& bytes) {
    const std::string_view text = formats::AsText(bytes);
    if (text.starts_with("\x89PNG")) return PngDecoder(text).Decode();
    if (text.starts_with("\xff\xd8")) return DecodeJpeg(bytes);
    throw Error("It is neither a PNG nor a JPEG image.");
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
  std::vector<std::string> paths;
  try {
    fs::recursive_directory_iterator entry(folder);
    for (; entry != fs::end(entry); ++entry) {
      std::string ending = entry->path().extension();
      for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if ((ending == ".png" || ending == ".jpg" || ending == ".jpeg") &&
                 !entry->is_directory()) {
        paths.push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& cause) {
    throw Error(fmt::format("Cannot list \"{}\". {}.", folder, cause.code().message()));
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace kerf
