// The bytes of a file that is yet to be written, most of which stay in the arrays that they come
// from.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "formats/file.h"

namespace kerf::formats {

// It is written at any offset and in any order, as a file is. What was never written is zero.
class FileImage {
 public:
  FileImage() = default;
  explicit FileImage(std::string_view bytes) { Write(0, bytes); }

  size_t size() const { return size_; }
  void Resize(size_t size);

  // Keeps a copy.
  void Write(size_t offset, std::string_view bytes);
  // These make no copy, so the elements must not change while the image is in use.
  void Share(size_t offset, const Array& array);
  void Share(size_t offset, const FileImage& other);

  // Gives zeros beyond the end.
  void Read(size_t offset, std::span<char> to) const;
  // All the bytes in order, which makes the image a FileContent.
  void operator()(const Sink& sink) const;

 private:
  struct Extent {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  void Put(size_t offset, Extent extent);
  void Erase(size_t begin, size_t end);
  void SplitAt(size_t offset);

  std::map<size_t, Extent> extents_;  // By offset. None is empty, and none overlaps another.
  size_t size_ = 0;
};

}  // namespace kerf::formats
