// Text to the numbers of its tokens, as Keras's TextVectorization has it. Like fingerprint.h, it
// needs no library, and it allocates nothing.
#pragma once

#include "base/fingerprint.h"

namespace kerf::text {

// As in TensorFlow, letters, punctuation and whitespace are those of ASCII.
enum Rule : uint8_t { kLower = 1, kStripPunctuation = 2, kSplitWords = 4, kSplitCharacters = 8 };

// Holds as much of a token as fits, and counts the rest.
struct TokenBuffer {
  void Add(char byte) {
    if (size < room) bytes[size] = byte;
    ++size;
  }

  char* bytes;
  int64_t room;
  int64_t size = 0;
};

class Tokens {
 public:
  Tokens(const char* text, uint64_t size, int64_t rules)
      : next_(text), end_(text + size), rules_(rules) {}

  // Adds the next one to the buffer. Text that is not split is one token, even if it is empty.
  bool Take(TokenBuffer& token) {
    const bool by_word = (rules_ & kSplitWords) != 0,
               by_character = (rules_ & kSplitCharacters) != 0;
    while (next_ != end_ && (IsStripped(*next_) || (by_word && IsSpace(*next_)))) ++next_;
    if (by_word || by_character ? next_ == end_ : has_begun_) return false;
    has_begun_ = true;
    for (const char* const start = next_; next_ != end_; ++next_) {
      const char byte = *next_;
      const bool continues_character = (byte & 0xc0) == 0x80;
      if (by_word ? IsSpace(byte) : by_character && next_ != start && !continues_character) break;
      const bool is_lowered = (rules_ & kLower) != 0 && byte >= 'A' && byte <= 'Z';
      if (!IsStripped(byte)) token.Add(is_lowered ? static_cast<char>(byte - 'A' + 'a') : byte);
    }
    return true;
  }

 private:
  static bool IsSpace(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }
  bool IsStripped(char byte) const {
    const int letter = byte | 0x20;
    return (rules_ & kStripPunctuation) != 0 && (letter < 'a' || letter > 'z') && byte > ' ' &&
           byte <= '~' && (byte < '0' || byte > '9');
  }

  const char *next_, *end_;
  int64_t rules_;
  bool has_begun_ = false;
};

// Puts each run of `width` tokens in the buffer, with spaces between them, and calls `visit` until
// that returns false.
template <typename Visitor>
void ForEachNgram(Tokens tokens, int64_t width, TokenBuffer& ngram, const Visitor& visit) {
  for (ngram.size = 0; tokens.Take(ngram); ngram.size = 0) {
    Tokens ahead = tokens;
    for (int64_t taken = 1; taken < width; ++taken) {
      ngram.Add(' ');
      if (!ahead.Take(ngram)) return;
    }
    if (!visit()) return;
  }
}

// A hash table in 32-bit words. The first is the number of slots, a power of two. Each slot then
// has the high half of a token's FarmHash, and where its entry begins, or zero. An entry is the
// token's number, its size and its bytes. Any other words are safe to search, too.
struct TokenTable {
  static constexpr int64_t kEntryHead = 2;

  // The slot that has the token, or else the empty one where it would go. Null if there is neither.
  const uint32_t* SlotFor(const char* token, int64_t size, uint64_t hash) const {
    const int64_t slots = count > 0 && words[0] < count / 2 + count % 2 ? words[0] : 0;
    for (int64_t probe = 0; probe < slots; ++probe) {
      const uint32_t* const slot = words + 1 + 2 * ((hash + probe) & (slots - 1));
      if (slot[1] == 0 || (slot[0] == hash >> 32 && Holds(slot[1], token, size))) return slot;
    }
    return nullptr;
  }

  int32_t Find(const TokenBuffer& token, int32_t unknown) const {
    if (token.size > token.room) return unknown;
    const uint32_t* const slot =
        SlotFor(token.bytes, token.size, FarmHash::Of(token.bytes, token.size));
    return slot == nullptr || slot[1] == 0 ? unknown : static_cast<int32_t>(words[slot[1]]);
  }

  bool Holds(int64_t entry, const char* token, int64_t size) const {
    if (4 * (entry + kEntryHead) + size > 4 * count || words[entry + 1] != size) return false;
    const auto* const bytes = reinterpret_cast<const char*>(words + entry + kEntryHead);
    int64_t same = 0;
    while (same < size && bytes[same] == token[same]) ++same;
    return same == size;
  }

  const uint32_t* words;
  int64_t count;
};

struct Tokenizer {
  // Writes the numbers of the n-grams of each width in turn, and zeros after them. If it tallies,
  // it writes how often each number from 0 to `length` - 1 occurs instead.
  void operator()(const char* text, uint64_t size, int32_t* numbers, int64_t length) {
    for (int64_t i = 0; i < length; ++i) numbers[i] = 0;
    int64_t written = 0;
    for (int64_t i = 0; i < width_count && written < length; ++i) {
      ForEachNgram(Tokens(text, size, rules), widths[i], buffer, [&] {
        const int32_t number = table.Find(buffer, unknown);
        if (!tallies) {
          numbers[written++] = number;
        } else if (number >= 0 && number < length) {
          ++numbers[number];
        }
        return written < length;
      });
    }
  }

  TokenTable table;
  TokenBuffer buffer;  // With room for the table's longest token.
  const int32_t* widths;
  int64_t width_count, rules;
  int32_t unknown;
  bool tallies;
};

}  // namespace kerf::text
