// The kernels of ir/ops/strings.cc. Each works on one string.
#include "base/tokenizer.h"

namespace kerf::routines {

struct String {
  const char* data;
  uint64_t size;
};

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

void kerf_hash_str(const String* text, const uint64_t* key, uint64_t* hash, void* /*scratch*/,
                   int64_t is_keyed) {
  *hash = text::Hash(text->data, text->size, is_keyed != 0 ? key : nullptr);
}

void kerf_hash_i64(const int64_t* number, const uint64_t* key, uint64_t* hash, void* /*scratch*/,
                   int64_t is_keyed) {
  *hash = text::Hash(*number, is_keyed != 0 ? key : nullptr);
}

void kerf_tokenize_str(const String* text, const uint32_t* table, const int32_t* widths,
                       int32_t* numbers, char* scratch, int64_t table_words, int64_t width_count,
                       int64_t length, int64_t rules, int64_t tallies, int64_t unknown,
                       int64_t longest) {
  const text::Tokenizer tokenizer = {
      {table, table_words},          scratch,     longest, widths, width_count, rules,
      static_cast<int32_t>(unknown), tallies != 0};
  tokenizer(text->data, text->size, numbers, length);
}

void kerf_substring_u8(const char* bytes, const int64_t* start, const int64_t* end, String* text,
                       void* /*scratch*/, int64_t size) {
  const auto clamp = [&](int64_t place, int64_t least) {
    return place < least ? least : (place > size ? size : place);
  };
  const int64_t first = clamp(*start, 0);
  *text = {bytes + first, static_cast<uint64_t>(clamp(*end, first) - first)};
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

}  // namespace kerf::routines
