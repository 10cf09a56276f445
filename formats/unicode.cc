#include "formats/unicode.h"

#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "base/limits.h"

namespace kerf::formats {
namespace {

icu::StringPiece Checked(std::string_view bytes) {
  limits::CheckCount("bytes of text to decode at once", std::ssize(bytes), limits::kDecodedBytes);
  return bytes;
}

icu::UnicodeString FromUtf8(std::string_view text) {
  return icu::UnicodeString::fromUTF8(Checked(text));
}

}  // namespace

std::string_view AsUtf8(std::string_view bytes, std::string& storage) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const icu::StringPiece head = bytes.substr(0, 4);
  const char* const encoding =
      ucnv_detectUnicodeSignature(head.data(), head.size(), &mark, &status);
  return encoding == nullptr ? bytes : storage = Decode(bytes.substr(mark), encoding);
}

std::string Decode(std::string_view bytes, const char* encoding) {
  const icu::StringPiece all = Checked(bytes);
  return icu::UnicodeString(all.data(), all.size(), encoding).toUTF8String<std::string>();
}

std::u32string ToUtf32(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  std::u32string points(text.size(), 0);
  points.resize(FromUtf8(text).toUTF32(reinterpret_cast<UChar32*>(points.data()),
                                       Checked(text).size(), status));
  return points;
}

bool IsUtf8(std::string_view text) { return FromUtf8(text).indexOf(u'\ufffd') < 0; }

std::string Folded(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  return icu::Normalizer2::getNFKCCasefoldInstance(status)
      ->normalize(FromUtf8(text), status)
      .toUTF8String<std::string>();
}

}  // namespace kerf::formats
