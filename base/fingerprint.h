// The two hashes of strings that TensorFlow's buckets are defined by. This header needs no library,
// so generated code and exported libraries run the very same.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): there is no C++ library here.

namespace kerf::text {

// Of at most 8 bytes, little-endian.
inline uint64_t LoadWord(const char* bytes, uint64_t count = 8) {
  uint64_t word = 0;
  if (count == 8) {
    __builtin_memcpy(&word, bytes, 8);
  } else if (count == 4) {
    __builtin_memcpy(&word, bytes, 4);
  } else {
    while (count-- > 0) word = word << 8 | static_cast<uint8_t>(bytes[count]);
  }
  return word;
}

inline uint64_t RotateRight(uint64_t word, int bits) { return word >> bits | word << (64 - bits); }

// FarmHash's Fingerprint64, which has a formula for each of several ranges of length.
class FarmHash {
 public:
  static uint64_t Of(const char* bytes, uint64_t size) {
    const FarmHash hash(bytes, size);
    return size <= 16 ? hash.Short() : (size <= 64 ? hash.Middling() : hash.Long());
  }

 private:
  static constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127, kPrime1 = 0xb492b66fbe98f273,
                            kPrime2 = 0x9ae16a3b2f90404f;

  struct Pair {
    uint64_t low = 0, high = 0;
  };

  FarmHash(const char* bytes, uint64_t size) : bytes_(bytes), size_(size) {}

  static uint64_t Fold(uint64_t word) { return word ^ word >> 47; }
  static uint64_t Join(uint64_t first, uint64_t second, uint64_t factor) {
    return Fold((second ^ Fold((first ^ second) * factor)) * factor) * factor;
  }
  // Takes in 32 bytes.
  static Pair Absorb(const char* bytes, Pair seed) {
    const uint64_t start = seed.low + LoadWord(bytes), last = LoadWord(bytes + 24);
    const uint64_t sum = start + LoadWord(bytes + 8) + LoadWord(bytes + 16);
    return {sum + last, RotateRight(seed.high + start + last, 21) + RotateRight(sum, 44) + start};
  }

  uint64_t Head(uint64_t offset, uint64_t count = 8) const {
    return LoadWord(bytes_ + offset, count);
  }
  uint64_t Tail(uint64_t back, uint64_t count = 8) const { return Head(size_ - back, count); }
  uint64_t Factor() const { return kPrime2 + 2 * size_; }

  uint64_t Short() const {
    if (size_ >= 8) {
      const uint64_t head = Head(0) + kPrime2;
      return Join(RotateRight(Tail(8), 37) * Factor() + head,
                  (RotateRight(head, 25) + Tail(8)) * Factor(), Factor());
    }
    if (size_ >= 4) return Join(size_ + 8 * Head(0, 4), Tail(4, 4), Factor());
    if (size_ == 0) return kPrime2;
    const uint64_t front = Head(0, 1) + 256 * Head(size_ / 2, 1), back = size_ + 4 * Tail(1, 1);
    return Fold(front * kPrime2 ^ back * kPrime0) * kPrime2;
  }

  uint64_t Middling() const {
    const auto mix = [](uint64_t a, uint64_t b, uint64_t salt, uint64_t c, uint64_t d) {
      return Pair{RotateRight(a + b, 43) + RotateRight(c, 30) + d,
                  a + RotateRight(b + salt, 18) + c};
    };
    const uint64_t head = Head(0) * (size_ <= 32 ? kPrime1 : kPrime2);
    const Pair outer = mix(head, Head(8), kPrime2, Tail(8) * Factor(), Tail(16) * kPrime2);
    const uint64_t joined = Join(outer.low, outer.high, Factor());
    if (size_ <= 32) return joined;
    const Pair inner = mix(Head(16) * Factor(), Head(24), head, (outer.low + Tail(32)) * Factor(),
                           (joined + Tail(24)) * Factor());
    return Join(inner.low, inner.high, Factor());
  }

  // Blocks of 64 bytes, of which the last overlaps the one before it.
  __attribute__((noinline)) uint64_t Long() const {
    constexpr uint64_t kSeed = 81;
    uint64_t x = kSeed * kPrime2 + Head(0), y = kSeed * kPrime1 + 113;
    uint64_t z = Fold(y * kPrime2 + 113) * kPrime2;
    Pair left, right;
    const auto take = [&](const char* block, uint64_t factor, uint64_t weight) {
      const uint64_t mixed =
          RotateRight(x + y + left.low + LoadWord(block + 8), 37) * factor ^ right.high * weight;
      y = RotateRight(y + left.high + LoadWord(block + 48), 42) * factor + left.low * weight +
          LoadWord(block + 40);
      x = RotateRight(z + right.low, 33) * factor;
      z = mixed;
      left = Absorb(block, {left.high * factor, z + right.low});
      right = Absorb(block + 32, {x + right.high, y + LoadWord(block + 16)});
    };
    for (uint64_t start = 0; start + 64 < size_; start += 64) take(bytes_ + start, kPrime1, 1);
    const uint64_t factor = kPrime1 + 2 * (z % 256);
    right.low += (size_ - 1) % 64;
    left.low += right.low;
    right.low += left.low;
    take(bytes_ + size_ - 64, factor, 9);
    return Join(Join(left.low, right.low, factor) + Fold(y) * kPrime0 + z,
                Join(left.high, right.high, factor) + x, factor);
  }

  const char* bytes_;
  uint64_t size_;
};

// SipHash-2-4, with a key of two words.
inline uint64_t SipHash(const char* bytes, uint64_t size, const uint64_t* key) {
  uint64_t state[] = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                      key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
  const auto quarter = [&](int sum, int turned, int bits) {
    state[sum] += state[turned];
    state[turned] = RotateRight(state[turned], 64 - bits) ^ state[sum];
  };
  const auto rounds = [&](int count) {
    while (count-- > 0) {
      quarter(0, 1, 13), quarter(2, 3, 16);
      state[0] = RotateRight(state[0], 32);
      quarter(0, 3, 21), quarter(2, 1, 17);
      state[2] = RotateRight(state[2], 32);
    }
  };
  for (uint64_t start = 0; start <= size; start += 8) {
    const uint64_t left = size - start;
    const uint64_t word =
        left >= 8 ? LoadWord(bytes + start) : LoadWord(bytes + start, left) | size << 56;
    state[3] ^= word;
    rounds(2);
    state[0] ^= word;
  }
  state[2] ^= 0xff;
  rounds(4);
  return state[0] ^ state[1] ^ state[2] ^ state[3];
}

// SipHash if there is a key, and otherwise FarmHash.
inline uint64_t Hash(const char* bytes, uint64_t size, const uint64_t* key) {
  return key != nullptr ? SipHash(bytes, size, key) : FarmHash::Of(bytes, size);
}

// Of the number as it is written in decimal.
inline uint64_t Hash(int64_t number, const uint64_t* key) {
  char digits[20];
  uint64_t first = sizeof digits;
  uint64_t rest = number < 0 ? -static_cast<uint64_t>(number) : number;
  do {
    digits[--first] = static_cast<char>('0' + rest % 10);
  } while ((rest /= 10) > 0);
  if (number < 0) digits[--first] = '-';
  return Hash(digits + first, sizeof digits - first, key);
}

}  // namespace kerf::text
