// IDX is two zero bytes, a type code, a rank, the sizes and the elements, all big-endian.
#define ZLIB_CONST
#include <zlib.h>

#include <climits>

#include "formats/file.h"
#include "formats/stored_array.h"
#include "kerf/formats/array_file.h"

namespace kerf {
namespace {

Array Gunzip(std::string_view compressed) {
  constexpr int kGzipWindow = MAX_WBITS + 16;
  constexpr uInt kBlock = 1 << 20;
  z_stream stream{};
  int status = inflateInit2(&stream, kGzipWindow);
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  const auto content = std::make_shared<std::vector<Bytef>>();
  while (status == Z_OK) {
    content->resize(stream.total_out + kBlock);
    stream.next_in = reinterpret_cast<const Bytef*>(compressed.data()) + stream.total_in;
    stream.avail_in = std::min<size_t>(compressed.size() - stream.total_in, UINT_MAX);
    stream.next_out = content->data() + stream.total_out;
    stream.avail_out = kBlock;
    status = inflate(&stream, Z_NO_FLUSH);
  }
  if (status != Z_STREAM_END) {
    throw Error("Its gzip data is truncated or damaged. Copy or download it again.");
  }
  return Array::Borrow({static_cast<int64_t>(stream.total_out)}, DType::kUInt8, content->data(),
                       content);
}

struct ElementType {
  uint8_t code;
  char kind;
  size_t size;
};
constexpr ElementType kElementTypes[] = {{0x08, 'u', 1}, {0x09, 'i', 1}, {0x0b, 'i', 2},
                                         {0x0c, 'i', 4}, {0x0d, 'f', 4}, {0x0e, 'f', 8}};

Array DecodeIdx(const Array& file) {
  const std::string_view text = formats::AsText(file);
  const Array bytes = text.starts_with("\x1f\x8b") ? Gunzip(text) : file;
  constexpr int64_t kMagicSize = 4;
  const std::span<const uint8_t> magic = bytes.values<uint8_t>();
  const bool has_magic = bytes.size() >= kMagicSize && magic[0] == 0 && magic[1] == 0;
  for (const auto& [code, kind, size] : kElementTypes) {
    if (!has_magic || code != magic[2]) continue;
    const int64_t rank = magic[3];
    if (bytes.size() < kMagicSize + 4 * rank) throw Error("Its IDX header is truncated.");
    const Array sizes = formats::DecodeElements({'u', 4, std::endian::big, {rank}},
                                                bytes.Rows(kMagicSize, bytes.size()));
    return formats::DecodeElements({kind, size, std::endian::big, sizes.ToVector<int64_t>()},
                                   bytes.Rows(kMagicSize + 4 * rank, bytes.size()));
  }
  throw Error("It is not an IDX file.");
}

}  // namespace

Array LoadIdx(const std::string& path) { return formats::ParseFile(path, DecodeIdx); }

}  // namespace kerf
