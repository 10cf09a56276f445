// A safetensors file is the length of a header in 8 bytes, the header, which is JSON, and the
// arrays' elements, all little-endian.
#include <fmt/format.h>

#include <algorithm>

#include "formats/file.h"
#include "formats/mapped_file.h"
#include "formats/stored_array.h"
#include "kerf/base/config.h"
#include "kerf/formats/array_file.h"

namespace kerf {
namespace {

constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"BOOL", DType::kBool},   {"U8", DType::kUInt8},      {"I8", DType::kInt8},
    {"U16", DType::kUInt16},  {"I16", DType::kInt16},     {"U32", DType::kUInt32},
    {"I32", DType::kInt32},   {"U64", DType::kUInt64},    {"I64", DType::kInt64},
    {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16}, {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
};

constexpr int64_t kLengthBytes = 8;

// `unclaimed` counts down the bytes that no array has taken, so that none is copied twice over.
Array DecodeArray(const Config& entry, const Array& data, int64_t& unclaimed) {
  const auto name = entry.Get<std::string>("dtype");
  const auto* const type =
      std::ranges::find(kTypes, name, &std::pair<std::string_view, DType>::first);
  if (type == std::end(kTypes))
    throw Error(fmt::format("Kerf has no type {:?}. Save it as F32, F16 or BF16.", name));
  const DType dtype = type->second;
  const auto shape = entry.Get<Shape>("shape"), ends = entry.Get<Shape>("data_offsets");
  if (ends.size() != 2 || ends[0] < 0 || ends[0] > ends[1] || ends[1] > data.size())
    throw Error("Its elements lie beyond the end of the file. Copy or download it again.");
  const int64_t bytes = ends[1] - ends[0];
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      ElementCount(shape) * static_cast<int64_t>(ByteSize(dtype)) != bytes ||
      (unclaimed -= bytes) < 0) {
    throw Error(fmt::format("Its shape {} does not fit the bytes that are its own. Save it again.",
                            ShapeToString(shape)));
  }
  // numpy has no letter for bfloat16, whose bits are read as an integer's.
  const char kind = dtype == DType::kBFloat16 ? DTypeInfo::kUnsigned : InfoOf(dtype).kind;
  Array elements = formats::Detach(formats::DecodeElements(
      {kind, ByteSize(dtype), std::endian::little, shape}, data.Rows(ends[0], ends[1])));
  return elements.dtype() == dtype
             ? elements
             : Array::Borrow(shape, dtype, elements.bytes(), std::make_shared<Array>(elements));
}

NamedArrays DecodeSafetensors(const Array& file) {
  const std::string_view text = formats::AsText(file);
  if (file.size() <= kLengthBytes || text[kLengthBytes] != '{') {
    throw Error(text.starts_with("version https://git-lfs")
                    ? "It is only a pointer of Git LFS. Fetch the file with `git lfs pull`."
                    : "It is not a safetensors file.");
  }
  const int64_t length = formats::DecodeElements({'i', kLengthBytes, std::endian::little, {}}, file)
                             .ToVector<int64_t>()[0];
  if (length < 0 || length > file.size() - kLengthBytes)
    throw Error("Its header is truncated. Copy or download it again.");
  const Config header = Config::FromJson(text.substr(kLengthBytes, length));
  const Array data = file.Rows(kLengthBytes + length, file.size());
  int64_t unclaimed = data.size();
  NamedArrays arrays;
  for (const auto& [name, entry] : header.members()) {
    if (name == "__metadata__") continue;
    try {
      arrays[name] = DecodeArray(entry, data, unclaimed);
    } catch (const Error& error) {
      throw Error(fmt::format("The array {:?} is unreadable. {}", name, error.what()));
    }
  }
  return arrays;
}

}  // namespace

NamedArrays LoadSafetensors(const std::string& path) {
  return formats::ParseFile(path, DecodeSafetensors);
}

}  // namespace kerf
