// How large an input may be. Each limit is far above any real model's needs, and is checked before
// memory is allocated. docs/files.md states them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kerf/base/error.h"

namespace kerf::limits {

inline constexpr int64_t kAxes = 32;
// Leaves room to multiply by an element size, and to add up the buffers of a program.
inline constexpr int64_t kElements = int64_t{1} << 48;
// Of a window, a stride, a dilation or a padding. The product of two fits in 64 bits.
inline constexpr int64_t kWindowSize = int64_t{1} << 30;
inline constexpr int64_t kPixels = int64_t{1} << 28;
// Resizing makes a table with an entry for each pixel of a side.
inline constexpr int64_t kResizedSide = int64_t{1} << 20;
// Of anything that a single number makes Kerf spell out, one by one.
inline constexpr int64_t kRepeats = int64_t{1} << 16;

// Of a table that begins with a byte-order mark. Plain UTF-8 has no limit.
inline constexpr int64_t kDecodedBytes = int64_t{1} << 30;

inline constexpr int64_t kConfigBytes = int64_t{64} << 20;
inline constexpr int64_t kConfigValues = 8'000'000;
// What is read is walked by recursion.
inline constexpr int64_t kConfigNesting = 256;
inline constexpr int64_t kRegionNesting = 32;
// With nested models spelled out: a few kilobytes can nest 2^60 of them.
inline constexpr int64_t kLayerCalls = 200'000;

inline void CheckCount(const char* things, int64_t count, int64_t limit = kRepeats) {
  if (count <= limit) return;
  throw Error("It has " + std::to_string(count) + " " + things + ", and the limit is " +
              std::to_string(limit) + ".");
}

// Returns `number`, which an option gave, once it is safe to add to a size or to square.
inline int64_t CheckedSize(std::string_view option, int64_t number) {
  if (number >= -kWindowSize && number <= kWindowSize) return number;
  throw Error(std::string(option) + " holds " + std::to_string(number) + ", and the limit is " +
              std::to_string(kWindowSize) + ".");
}

inline void CheckNesting(size_t depth) {
  if (depth <= kConfigNesting) return;
  throw Error("The data nests more than " + std::to_string(kConfigNesting) + " levels deep.");
}

inline void CheckConfigText(size_t bytes) {
  if (bytes <= kConfigBytes) return;
  throw Error("The config has " + std::to_string(bytes >> 20) + " MiB of text, and the limit is " +
              std::to_string(kConfigBytes >> 20) + ". Keep arrays among the weights.");
}

// For all that a file of `stored` bytes is about to be unpacked to.
inline void CheckExpansion(uint64_t stored, uint64_t unpacked) {
  constexpr uint64_t kAnyFileMay = uint64_t{512} << 20, kRatio = 100;
  if (unpacked <= kAnyFileMay || unpacked / kRatio <= stored) return;
  throw Error(
      "Its " + std::to_string(stored) + " bytes would unpack to " + std::to_string(unpacked >> 20) +
      " MiB, but beyond 512 MiB the limit is 100 times a file's size. If it is sound, store "
      "it without compression.");
}

}  // namespace kerf::limits
