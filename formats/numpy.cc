// .npy is a magic string, a Python dict that describes the array, and the elements. .npz is a zip
// archive of such files.
#include "formats/numpy.h"

#include <fmt/format.h>

#include <charconv>

#include "formats/file.h"
#include "formats/mapped_file.h"
#include "formats/stored_array.h"
#include "formats/unicode.h"
#include "formats/zip_archive.h"
#include "kerf/formats/array_file.h"

namespace kerf {
namespace {

using formats::AsText;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";

struct NotNumbers : Error {
  using Error::Error;
};

[[noreturn]] void ThrowBadHeader() { throw Error("Its .npy header is truncated or damaged."); }

// The rest of the header from the value of `key` on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(fmt::format("'{}'", key)));
  const size_t value = header.find_first_not_of(": ", colon);
  if (value == std::string_view::npos) ThrowBadHeader();
  return header.substr(value);
}

int64_t ConsumeSize(std::string_view& text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || size < 0) ThrowBadHeader();
  text.remove_prefix(end - text.data());
  return size;
}

Shape ParseShape(std::string_view tuple) {
  Shape shape;
  while (true) {
    // Python 2 wrote an L after each size.
    tuple.remove_prefix(std::min(tuple.find_first_not_of("(, L"), tuple.size()));
    if (tuple.starts_with(')')) return shape;
    shape.push_back(ConsumeSize(tuple));
  }
}

// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
formats::StoredLayout ParseHeader(std::string_view header) {
  const std::string_view type = ValueOf(header, "descr");
  if (type.size() < 4 || type[0] != '\'' ||
      std::string_view("biufSU").find(type[2]) == std::string_view::npos) {
    throw NotNumbers(
        "Its elements are not real numbers or text: they are Python objects, records or complex. "
        "Convert them with astype(\"float32\") or astype(str) before saving.");
  }
  std::string_view size = type.substr(3);
  return {.kind = type[2],
          .element_size = static_cast<size_t>(ConsumeSize(size)),
          .byte_order = type[1] == '>' ? std::endian::big : std::endian::little,
          .shape = ParseShape(ValueOf(header, "shape")),
          .column_major = ValueOf(header, "fortran_order").starts_with("True")};
}

// Each is padded with zeros to one length, in bytes or in UTF-32.
Array DecodeStrings(const formats::StoredLayout& layout, std::string_view bytes) {
  const size_t unit = layout.kind == 'U' ? sizeof(char32_t) : 1;
  const int64_t count = ElementCount(layout.shape);
  if (layout.element_size == 0 ||
      std::cmp_greater(count, bytes.size() / unit / layout.element_size))
    throw Error("It is truncated.");
  if (layout.column_major) throw Error("Its text is in Fortran's order. Save it in C's.");
  const size_t width = unit * layout.element_size;
  std::vector<std::string> texts;
  for (int64_t i = 0; i < count; ++i) {
    const std::string_view stored = bytes.substr(i * width, width);
    std::string& text = texts.emplace_back(
        unit == 1 ? std::string(stored)
                  : formats::Decode(
                        stored, layout.byte_order == std::endian::big ? "UTF-32BE" : "UTF-32LE"));
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return Array::Strings(texts).Reshape(layout.shape);
}

// As uint32, with a row for each.
Array EncodeStrings(const Array& strings) {
  std::vector<std::u32string> texts;
  int64_t width = 1;
  for (const StringRef& text : strings.values<StringRef>())
    width = std::max(width, std::ssize(texts.emplace_back(formats::ToUtf32(text.view()))));
  Array rows = Array::Zeros({strings.size(), width}, DType::kUInt32);
  for (int64_t i = 0; i < strings.size(); ++i)
    std::ranges::copy(texts[i], rows.data<uint32_t>() + i * width);
  return rows;
}

Array DecodeNpy(const Array& bytes) {
  const std::string_view text = AsText(bytes);
  if (!text.starts_with(kMagic)) throw Error("It is not a .npy file, as numpy.save writes.");
  constexpr size_t kLengthOffset = kMagic.size() + 2;
  if (text.size() < kLengthOffset + 4) ThrowBadHeader();
  const size_t start = kLengthOffset + (text[kMagic.size()] == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t i = start; i-- > kLengthOffset;) length = length << 8 | static_cast<uint8_t>(text[i]);
  if (start + length > text.size()) ThrowBadHeader();
  const Array elements = bytes.Rows(static_cast<int64_t>(start + length), bytes.size());
  const formats::StoredLayout layout = ParseHeader(text.substr(start, length));
  if (layout.kind == 'S' || layout.kind == 'U') return DecodeStrings(layout, AsText(elements));
  return formats::Detach(formats::DecodeElements(layout, elements));
}

formats::FileImage EncodeNpy(const Array& array) {
  static_assert(std::endian::native == std::endian::little);
  if (array.dtype() == DType::kBFloat16) return EncodeNpy(array.AsType(DType::kFloat32));
  const bool is_text = array.dtype() == DType::kString;
  const Array elements = is_text ? EncodeStrings(array) : array;
  const size_t size = ByteSize(array.dtype());
  const std::string type = is_text ? fmt::format("<U{}", elements.shape()[1])
                                   : fmt::format("{}{}{}", size == 1 ? '|' : '<',
                                                 char{InfoOf(array.dtype()).kind}, size);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", type,
                                   ShapeToString(array.shape()));

  constexpr size_t kPrefixSize = kMagic.size() + 4;
  constexpr size_t kAlignment = 64;
  header.append(kAlignment - 1 - (kPrefixSize + header.size()) % kAlignment, ' ') += '\n';

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  formats::FileImage image(file + header);
  image.Share(image.size(), elements);
  return image;
}

}  // namespace

NamedArrays formats::DecodeNpz(const Array& bytes, std::map<std::string, std::string>* unusable) {
  if (AsText(bytes).starts_with(kMagic)) {
    throw Error("It is a .npy file of one array, not an .npz archive. Write it with numpy.savez.");
  }
  if (!formats::IsZip(AsText(bytes))) {
    throw Error("It is not an .npz archive, as numpy.savez writes.");
  }
  const formats::ZipReader archive(bytes);
  NamedArrays arrays;
  for (const std::string& member : archive.Names()) {
    if (!member.ends_with(kSuffix)) {
      throw Error(fmt::format("It is not an .npz archive: \"{}\" is not an array.", member));
    }
    const std::string name = member.substr(0, member.size() - kSuffix.size());
    const Array content = archive.View(member);
    try {
      arrays[name] = DecodeNpy(content);
    } catch (const NotNumbers& error) {
      if (unusable != nullptr) (*unusable)[name] = error.what();
    } catch (const Error& error) {
      throw Error(fmt::format("The array \"{}\" is unreadable. {}", name, error.what()));
    }
  }
  return arrays;
}

Array LoadNpy(const std::string& path) { return formats::ParseFile(path, DecodeNpy); }

NamedArrays LoadNpz(const std::string& path) {
  return formats::ParseFile(path, [](const Array& bytes) {
    std::map<std::string, std::string> unusable;
    NamedArrays arrays = formats::DecodeNpz(bytes, &unusable);
    if (!arrays.empty() || unusable.empty()) return arrays;
    const auto& [name, cause] = *unusable.begin();
    throw Error(fmt::format("The array \"{}\" is unreadable. {}", name, cause));
  });
}

void SaveNpy(const std::string& path, const Array& array) {
  formats::ReplaceFile(path, EncodeNpy(array));
}

void SaveNpz(const std::string& path, const NamedArrays& arrays) {
  std::vector<formats::ZipMember> members;
  for (const auto& [name, array] : arrays) {
    members.push_back({name + std::string(kSuffix), EncodeNpy(array)});
  }
  formats::ReplaceFile(path, formats::EncodeZip(members));
}

}  // namespace kerf
