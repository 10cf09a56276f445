#include "formats/file_image.h"

#include <algorithm>
#include <string>
#include <utility>

namespace kerf::formats {

void FileImage::Resize(size_t size) {
  if (size < size_) Erase(size, size_);
  size_ = size;
}

void FileImage::Write(size_t offset, std::string_view bytes) {
  const auto copy = std::make_shared<const std::string>(bytes);
  Put(offset, {*copy, copy});
}

void FileImage::Share(size_t offset, const Array& array) {
  Put(offset, {AsText(array), std::make_shared<const Array>(array)});
}

void FileImage::Share(size_t offset, const FileImage& other) {
  Erase(offset, offset + other.size_);
  for (const auto& [start, extent] : other.extents_) extents_[offset + start] = extent;
  size_ = std::max(size_, offset + other.size_);
}

void FileImage::Read(size_t offset, std::span<char> to) const {
  std::ranges::fill(to, 0);
  auto next = extents_.upper_bound(offset);
  if (next != extents_.begin()) --next;
  for (; next != extents_.end() && next->first < offset + to.size(); ++next) {
    const auto& [start, extent] = *next;
    const size_t first = std::max(start, offset);
    if (first < start + extent.bytes.size())
      extent.bytes.copy(to.data() + (first - offset), offset + to.size() - first, first - start);
  }
}

void FileImage::operator()(const Sink& sink) const {
  size_t sent = 0;
  for (const auto& [start, extent] : extents_) {
    if (sent < start) sink(std::string(start - sent, '\0'));
    sink(extent.bytes);
    sent = start + extent.bytes.size();
  }
  if (sent < size_) sink(std::string(size_ - sent, '\0'));
}

void FileImage::Put(size_t offset, Extent extent) {
  if (extent.bytes.empty()) return;
  const size_t end = offset + extent.bytes.size();
  Erase(offset, end);
  extents_[offset] = std::move(extent);
  size_ = std::max(size_, end);
}

void FileImage::Erase(size_t begin, size_t end) {
  SplitAt(begin);
  SplitAt(end);
  extents_.erase(extents_.lower_bound(begin), extents_.lower_bound(end));
}

void FileImage::SplitAt(size_t offset) {
  const auto next = extents_.lower_bound(offset);
  if (next == extents_.begin()) return;
  auto& [start, extent] = *std::prev(next);
  if (start + extent.bytes.size() <= offset) return;
  extents_[offset] = {extent.bytes.substr(offset - start), extent.owner};
  extent.bytes = extent.bytes.substr(0, offset - start);
}

}  // namespace kerf::formats
