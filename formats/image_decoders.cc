#include "formats/image_decoders.h"

#include <fmt/format.h>
#include <gif_lib.h>
#include <png.h>

#include <csetjmp>
#include <cstdio>
#include <cstring>

// libjpeg's headers need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/limits.h"

namespace kerf::formats {
namespace {

constexpr int kGray = 1, kRgb = 3, kRgba = 4;
constexpr uint8_t kOpaque = 255;

Array NewPixels(int64_t height, int64_t width, int channels) {
  if (height < 1 || width < 1) throw Error("It is a damaged image, which has no size.");
  if (height * width > limits::kPixels) {
    throw Error(fmt::format("The image claims {} by {} pixels, and the limit is {} in all.", width,
                            height, limits::kPixels));
  }
  return Array::Uninitialized({height, width, channels}, DType::kUInt8);
}

uint8_t* RowOf(Array& pixels, int64_t row) {
  return pixels.data<uint8_t>() + row * pixels.shape()[1] * pixels.shape()[2];
}

// Stores a pixel in as many channels as are wanted, and returns the place of the next.
uint8_t* Put(uint8_t* to, int channels, int red, int green, int blue, int alpha = kOpaque) {
  if (channels == kGray) {
    *to = (299 * red + 587 * green + 114 * blue + 500) / 1000;
  } else {
    to[0] = red, to[1] = green, to[2] = blue;
    if (channels == kRgba) to[3] = alpha;
  }
  return to + channels;
}

// libpng and libjpeg report errors by longjmp, so all that has a destructor lives in their
// decoders' members, outside that frame.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes) : rest_(bytes) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Array Decode(int channels) {
    if (setjmp(png_jmpbuf(png_)) != 0) throw Error("It is a damaged PNG image: " + failure_ + ".");
    png_set_read_fn(png_, this, Read);
    png_read_info(png_, info_);
    ConvertTo(channels);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_channels(png_, info_) != channels) png_error(png_, "its channels are unusual");
    const int64_t height = png_get_image_height(png_, info_);
    pixels_ = NewPixels(height, png_get_image_width(png_, info_), channels);
    for (int64_t i = 0; i < passes * height; ++i)
      png_read_row(png_, RowOf(pixels_, i % height), nullptr);
    png_read_end(png_, nullptr);
    return pixels_;
  }

 private:
  void ConvertTo(int channels) {
    const int type = png_get_color_type(png_, info_);
    png_set_strip_16(png_);
    png_set_expand(png_);
    if (channels == kRgba) {
      png_set_add_alpha(png_, 0xffff, PNG_FILLER_AFTER);
    } else {
      png_set_strip_alpha(png_);
    }
    if (channels != kGray) {
      png_set_gray_to_rgb(png_);
    } else if ((type & PNG_COLOR_MASK_COLOR) != 0) {
      png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    }
  }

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

class JpegDecoder {
 public:
  explicit JpegDecoder(std::string_view bytes) : bytes_(bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = Fail;
    // Cameras and editors write many oddities that lose no pixel. The end of the file does.
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) Fail(jpeg);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Array Decode(int channels) {
    if (setjmp(start_) != 0)
      throw Error(fmt::format("It is a damaged or unusual JPEG image: {}.", failure_));
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size());
    jpeg_read_header(&jpeg_, TRUE);
    pixels_ = NewPixels(jpeg_.image_height, jpeg_.image_width, channels);
    const bool is_ink = jpeg_.out_color_space == JCS_CMYK;
    if (is_ink) {
      inks_.resize(size_t{4} * jpeg_.image_width);
    } else {
      jpeg_.out_color_space =
          channels == kGray ? JCS_GRAYSCALE : (channels == kRgb ? JCS_RGB : JCS_EXT_RGBA);
    }
    jpeg_.dct_method = JDCT_IFAST;  // TensorFlow's choice. The exact one differs by a few levels.
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* const row = RowOf(pixels_, jpeg_.output_scanline);
      uint8_t* decoded = is_ink ? inks_.data() : row;
      jpeg_read_scanlines(&jpeg_, &decoded, 1);
      if (is_ink) MixInks(row, channels);
    }
    return pixels_;
  }

 private:
  // Adobe's software stores the inks inverted.
  void MixInks(uint8_t* to, int channels) const {
    const auto light = [&](size_t i) { return jpeg_.saw_Adobe_marker ? inks_[i] : 255 - inks_[i]; };
    for (size_t i = 0; i < inks_.size(); i += 4) {
      const auto mix = [&](size_t ink) { return light(i + ink) * light(i + 3) / 255; };
      to = Put(to, channels, mix(0), mix(1), mix(2));
    }
  }

  static void Fail(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self.failure_);
    std::longjmp(self.start_, 1);
  }

  std::string_view bytes_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf start_;
  char failure_[JMSG_LENGTH_MAX] = "";
  Array pixels_;
  std::vector<uint8_t> inks_;  // Of one row.
};

class GifDecoder {
 public:
  explicit GifDecoder(std::string_view bytes) : rest_(bytes) {
    int code = 0;
    gif_ = DGifOpen(this, Read, &code);
    if (gif_ == nullptr) Fail(code);
  }
  GifDecoder(const GifDecoder&) = delete;
  GifDecoder& operator=(const GifDecoder&) = delete;
  ~GifDecoder() { DGifCloseFile(gif_, nullptr); }

  // TensorFlow goes by the frames' sizes and not by the screen's. What the first frame does not
  // cover, or leaves transparent, is black.
  Array Decode(int channels) {
    if (!FindFrame()) Fail(D_GIF_ERR_NO_IMAG_DSCR);
    const GifImageDesc first = gif_->Image;
    const ColorMapObject* const map = first.ColorMap != nullptr ? first.ColorMap : gif_->SColorMap;
    if (map == nullptr) Fail(D_GIF_ERR_NO_COLOR_MAP);
    std::vector<GifColorType> colors(map->Colors, map->Colors + map->ColorCount);
    if (transparent_ >= 0 && transparent_ < std::ssize(colors)) colors[transparent_] = {};
    Array indices = ReadFrame();
    int height = first.Height, width = first.Width;
    for (; FindFrame(); SkipFrame()) {
      height = std::max(height, gif_->Image.Height);
      width = std::max(width, gif_->Image.Width);
    }

    Array pixels = NewPixels(height, width, channels);
    uint8_t* next = pixels.data<uint8_t>();
    for (int y = -first.Top; y < height - first.Top; ++y) {
      for (int x = -first.Left; x < width - first.Left; ++x) {
        GifColorType color{};
        if (y >= 0 && y < first.Height && x >= 0 && x < first.Width) {
          const size_t index = RowOf(indices, y)[x];
          if (index >= colors.size()) Fail(D_GIF_ERR_IMAGE_DEFECT);
          color = colors[index];
        }
        next = Put(next, channels, color.Red, color.Green, color.Blue);
      }
    }
    return pixels;
  }

 private:
  // Reads up to the next frame's pixels. Once a frame is whole, the file may end anywhere.
  bool FindFrame() {
    for (GifRecordType type; DGifGetRecordType(gif_, &type) == GIF_OK;) {
      if (type == TERMINATE_RECORD_TYPE) break;
      if (type == IMAGE_DESC_RECORD_TYPE) return DGifGetImageHeader(gif_) == GIF_OK;
      int code = 0;
      GifByteType* block = nullptr;
      if (DGifGetExtension(gif_, &code, &block) != GIF_OK) break;
      if (GraphicsControlBlock control;
          code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
          DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
        transparent_ = control.TransparentColor;
      }
      while (block != nullptr && DGifGetExtensionNext(gif_, &block) == GIF_OK) continue;
    }
    return false;
  }

  Array ReadFrame() {
    const GifImageDesc& frame = gif_->Image;
    Array indices = NewPixels(frame.Height, frame.Width, 1);
    using Passes = std::vector<std::pair<int, int>>;  // The first row of each, and its stride.
    for (const auto& [first, stride] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += stride) {
        if (DGifGetLine(gif_, RowOf(indices, y), frame.Width) != GIF_OK) Fail(gif_->Error);
      }
    }
    return indices;
  }

  void SkipFrame() {
    GifByteType* block = nullptr;
    while (DGifGetCodeNext(gif_, &block) == GIF_OK && block != nullptr) continue;
  }

  static int Read(GifFileType* gif, GifByteType* destination, int count) {
    std::string_view& rest = static_cast<GifDecoder*>(gif->UserData)->rest_;
    const size_t copied = rest.copy(reinterpret_cast<char*>(destination), count);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }
  [[noreturn]] static void Fail(int code) {
    const char* const message = GifErrorString(code);
    throw Error(fmt::format("It is a damaged GIF image: {}.",
                            message != nullptr ? message : "it is cut short"));
  }

  std::string_view rest_;
  GifFileType* gif_;
  int transparent_ = NO_TRANSPARENT_COLOR;
};

// A header, and then rows of blue, green, red and perhaps alpha, padded to four bytes.
Array DecodeBmp(std::string_view bytes, int channels) {
  const auto cut_short = [] { return Error("It is a damaged BMP image: it is cut short."); };
  const auto field = [&]<typename T>(size_t offset, T value) -> int64_t {
    if (offset + sizeof value > bytes.size()) throw cut_short();
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
  };
  const int64_t start = field(10, uint32_t{}), header_size = field(14, uint32_t{});
  const int64_t width = field(18, int32_t{}), signed_height = field(22, int32_t{});
  const int64_t bits = field(28, uint16_t{}), compression = field(30, uint32_t{});
  constexpr int64_t kPlain = 0, kBitFields = 3, kSmallestHeader = 40;
  if (header_size < kSmallestHeader || (bits != 8 && bits != 24 && bits != 32) ||
      (compression != kPlain && compression != kBitFields)) {
    throw Error(
        "It is a kind of BMP image that TensorFlow does not read either. Save it without "
        "compression and with 8, 24 or 32 bits a pixel, or as PNG.");
  }
  const int64_t height = std::abs(signed_height), pixel_bytes = bits / 8;
  const int64_t row_bytes = (width * pixel_bytes + 3) / 4 * 4;
  if (height > 0 && row_bytes > (std::ssize(bytes) - start) / height) throw cut_short();
  const auto* const file = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto in_palette = [&](int64_t index) {
    constexpr int64_t kFileHeader = 14, kEntry = 4;
    const int64_t place = kFileHeader + header_size + kEntry * index;
    if (place + kEntry > start)
      throw Error("It is a damaged BMP image: its palette lacks a colour.");
    return file + place;
  };
  Array pixels = NewPixels(height, width, channels);
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* from = file + start + y * row_bytes;
    uint8_t* to = RowOf(pixels, signed_height < 0 ? y : height - 1 - y);
    for (int64_t x = 0; x < width; ++x, from += pixel_bytes) {
      const uint8_t* colour = bits == 8 ? in_palette(*from) : from;
      to = Put(to, channels, colour[2], colour[1], colour[0], bits == 32 ? colour[3] : kOpaque);
    }
  }
  return pixels;
}

bool IsPng(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }
bool IsJpeg(std::string_view bytes) { return bytes.starts_with("\xff\xd8"); }
bool IsGif(std::string_view bytes) {
  return bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a");
}
// A table may begin with "BMI", but holds no zero byte.
bool IsBmp(std::string_view bytes) {
  return bytes.starts_with("BM") && bytes.substr(0, 18).find('\0') != std::string_view::npos;
}

}  // namespace

bool IsImage(std::string_view bytes) {
  return IsPng(bytes) || IsJpeg(bytes) || IsGif(bytes) || IsBmp(bytes);
}

Array DecodeImage(std::string_view bytes, int channels) {
  if (IsPng(bytes)) return PngDecoder(bytes).Decode(channels);
  if (IsJpeg(bytes)) return JpegDecoder(bytes).Decode(channels);
  if (IsGif(bytes)) return GifDecoder(bytes).Decode(channels);
  if (IsBmp(bytes)) return DecodeBmp(bytes, channels);
  throw Error("It is not a PNG, JPEG, GIF or BMP image. Convert it to one of those.");
}

}  // namespace kerf::formats
