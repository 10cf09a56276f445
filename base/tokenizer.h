// Text to the numbers of its tokens, as Keras's TextVectorization has it. Like fingerprint.h, it
// needs no library, and it allocates nothing.
#pragma once

#include "base/fingerprint.h"

namespace kerf::text {

// As in TensorFlow, letters, punctuation and whitespace are those of ASCII.
enum Rule : uint8_t { kLower = 1, kStripPunctuation = 2, kSplitWords = 4, kSplitCharacters = 8 };

// Holds as much of a token as fits, and counts the rest.
struct TokenBuffer {
  static constexpr int64_t kSlack = 8;  // So many bytes after its room may be written too.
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
      if (!by_character) TakeSmallLetters(token);
      const char byte = *next_;
      const bool continues_character = (byte & 0xc0) == 0x80;
      if (by_word ? IsSpace(byte) : by_character && next_ != start && !continues_character) break;
      const bool is_lowered = (rules_ & kLower) != 0 && byte >= 'A' && byte <= 'Z';
      if (!IsStripped(byte)) token.Add(is_lowered ? static_cast<char>(byte - 'A' + 'a') : byte);
    }
    return true;
  }

 private:
  // Copies, eight at a time, the bytes that no rule changes: small letters, and all beyond ASCII.
  // It leaves at least one.
  void TakeSmallLetters(TokenBuffer& token) {
    constexpr uint64_t kEach = 0x0101010101010101, kTops = 0x80 * kEach;
    for (int count = 8; count == 8 && end_ - next_ > 8 && token.size <= token.room;) {
      const uint64_t word = LoadWord(next_), low = word & ~kTops;
      const uint64_t letters = (low + (0x80 - 'a') * kEach) & ~(low + (0x7f - 'z') * kEach);
      const uint64_t others = ~(letters | word) & kTops;
      count = others == 0 ? 8 : __builtin_ctzll(others) / 8;
      __builtin_memcpy(token.bytes + token.size, &word, 8);
      token.size += count;
      next_ += count;
    }
  }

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
    for (int64_t probe = 0; probe < slots(); ++probe) {
      const uint32_t* const slot = SlotAt(hash + probe);
      if (slot[1] == 0 || (slot[0] == hash >> 32 && Holds(slot[1], token, size))) return slot;
    }
    return nullptr;
  }

  int64_t slots() const { return count > 0 && words[0] < count / 2 + count % 2 ? words[0] : 0; }
  // There must be one.
  const uint32_t* SlotAt(uint64_t hash) const { return words + 1 + 2 * (hash & (slots() - 1)); }

  bool Holds(int64_t entry, const char* token, int64_t size) const {
    if (4 * (entry + kEntryHead) + size > 4 * count || words[entry + 1] != size) return false;
    const auto* const bytes = reinterpret_cast<const char*>(words + entry + kEntryHead);
    const auto differ = [&](int64_t at, int64_t width) {
      return LoadWord(bytes + at, width) ^ LoadWord(token + at, width);
    };
    if (size < 4) return differ(0, size) == 0;
    uint64_t difference = differ(0, 4) | differ(size - 4, 4);
    for (int64_t at = 4; at < size - 4; at += 4) difference |= differ(at, 4);
    return difference == 0;
  }

  const uint32_t* words;
  int64_t count;
};

// Tokens are looked up several at a time, so that a large table's cache misses overlap.
struct Tokenizer {
  static constexpr int64_t kGroup = 16, kGroupBytes = 256;
  static constexpr int64_t ScratchBytes(int64_t longest) {
    return kGroupBytes + longest + TokenBuffer::kSlack;
  }

  // Writes the numbers of the n-grams of each width in turn, and zeros after them. If it tallies,
  // it writes how often each number from 0 to `length` - 1 occurs instead.
  void operator()(const char* text, uint64_t size, int32_t* numbers, int64_t length) const {
    for (int64_t i = 0; i < length; ++i) numbers[i] = 0;
    Pending group[kGroup];  // NOLINT(modernize-avoid-c-arrays): there is no C++ library here.
    TokenBuffer token = {scratch, longest};
    int64_t pending = 0, written = 0;
    const auto flush = [&] {
      for (int64_t i = 0; i < pending && table.slots() > 0; ++i) {
        const int64_t entry = table.SlotAt(group[i].hash)[1];
        __builtin_prefetch(table.words + (entry < table.count ? entry : 0));
      }
      for (int64_t i = 0; i < pending; ++i) {
        const int32_t number = NumberOf(group[i]);
        if (!tallies) {
          numbers[written++] = number;
        } else if (number >= 0 && number < length) {
          ++numbers[number];
        }
      }
      pending = 0;
      token.bytes = scratch;
    };
    const auto has_room = [&] { return tallies || written + pending < length; };
    for (int64_t i = 0; i < width_count && has_room(); ++i) {
      ForEachNgram(Tokens(text, size, rules), widths[i], token, [&] {
        const int64_t held = token.size <= longest ? token.size : 0;
        const uint64_t hash = FarmHash::Of(token.bytes, held);
        if (table.slots() > 0) __builtin_prefetch(table.SlotAt(hash));
        group[pending++] = {token.bytes, token.size, hash};
        token.bytes += held;
        if (pending == kGroup || token.bytes - scratch > kGroupBytes) flush();
        return has_room();
      });
    }
    flush();
  }

  struct Pending {
    const char* bytes;
    int64_t size;
    uint64_t hash;
  };

  int32_t NumberOf(const Pending& token) const {
    const uint32_t* const slot =
        token.size > longest ? nullptr : table.SlotFor(token.bytes, token.size, token.hash);
    return slot == nullptr || slot[1] == 0 ? unknown : static_cast<int32_t>(table.words[slot[1]]);
  }

  TokenTable table;
  char* scratch;
  int64_t longest;  // The size of the table's longest token.
  const int32_t* widths;
  int64_t width_count, rules;
  int32_t unknown;
  bool tallies;
};

}  // namespace kerf::text
