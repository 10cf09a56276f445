// IDX is two zero bytes, a type code, a rank, the sizes and the elements, all big-endian.
#define ZLIB_CONST
#include <zlib.h>

#include <climits>

#include "base/limits.h"
#include "formats/file.h"
#include "formats/mapped_file.h"
#include "formats/stored_array.h"
#include "kerf/formats/array_file.h"

namespace kerf {
namespace {

// The first `size` bytes. With `is_all`, nothing may follow them, and the checksum is verified.
Array Gunzip(std::string_view compressed, int64_t size, bool is_all) {
  limits::CheckExpansion(compressed.size(), size);
  constexpr int kGzipWindow = MAX_WBITS + 16;
  z_stream stream{};
  int status = inflateInit2(&stream, kGzipWindow);
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  Array content = Array::Uninitialized({size + (is_all ? 1 : 0)}, DType::kUInt8);
  while (status == Z_OK && stream.total_out < content.byte_size()) {
    stream.next_in = reinterpret_cast<const Bytef*>(compressed.data()) + stream.total_in;
    stream.avail_in = std::min<size_t>(compressed.size() - stream.total_in, UINT_MAX);
    stream.next_out = content.data<Bytef>() + stream.total_out;
    stream.avail_out = std::min<size_t>(content.byte_size() - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  if (status != Z_STREAM_END && (is_all || status != Z_OK)) {
    throw Error("Its gzip data is truncated or damaged. Copy or download it again.");
  }
  return content.Rows(0, static_cast<int64_t>(stream.total_out));
}

struct ElementType {
  uint8_t code;
  char kind;
  size_t size;
};
constexpr ElementType kElementTypes[] = {{0x08, 'u', 1}, {0x09, 'i', 1}, {0x0b, 'i', 2},
                                         {0x0c, 'i', 4}, {0x0d, 'f', 4}, {0x0e, 'f', 8}};

constexpr int64_t kMagicSize = 4, kSizeOfASize = 4;

int64_t HeaderSize(size_t rank) { return kMagicSize + kSizeOfASize * static_cast<int64_t>(rank); }

formats::StoredLayout DecodeHeader(const Array& bytes) {
  const std::span<const uint8_t> magic = bytes.values<uint8_t>();
  const bool has_magic = bytes.size() >= kMagicSize && magic[0] == 0 && magic[1] == 0;
  for (const auto& [code, kind, size] : kElementTypes) {
    if (!has_magic || code != magic[2]) continue;
    const uint8_t rank = magic[3];
    if (bytes.size() < HeaderSize(rank)) throw Error("Its IDX header is truncated.");
    const Array sizes = formats::DecodeElements({'u', kSizeOfASize, std::endian::big, {rank}},
                                                bytes.Rows(kMagicSize, bytes.size()));
    return {kind, size, std::endian::big, sizes.ToVector<int64_t>()};
  }
  throw Error("It is not an IDX file.");
}

Array DecodeIdx(const Array& file) {
  const std::string_view text = formats::AsText(file);
  const bool is_gzip = text.starts_with("\x1f\x8b");
  const formats::StoredLayout layout =
      DecodeHeader(is_gzip ? Gunzip(text, HeaderSize(UINT8_MAX), /*is_all=*/false) : file);
  const int64_t start = HeaderSize(layout.shape.size());
  const int64_t end =
      start + ElementCount(layout.shape) * static_cast<int64_t>(layout.element_size);
  const Array bytes = is_gzip ? Gunzip(text, end, /*is_all=*/true) : file;
  return formats::Detach(formats::DecodeElements(layout, bytes.Rows(start, bytes.size())));
}

}  // namespace

Array LoadIdx(const std::string& path) { return formats::ParseFile(path, DecodeIdx); }

}  // namespace kerf
