// Files that are mapped into memory. If another program rewrites one, the arrays that are views of
// it change too, and reading past its new end kills the process.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "formats/descriptor.h"
#include "kerf/base/array.h"

namespace kerf::formats {

class MappedFile {
 public:
  // The bytes of an open file, which then belongs to them. Nothing if it cannot be mapped.
  static std::optional<Array> Map(Descriptor& file, const std::string& path,
                                  const struct stat& status);
  // The file that an array is a view of, or null. It lives as long as the array does.
  static const MappedFile* Behind(const Array& array);

  MappedFile(Descriptor file, std::string path, const struct stat& status, std::byte* memory);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  // Copies rows of the mapping end to end. Throws Error if the file has been written to since it
  // was mapped, so the rows are always the original ones.
  void Gather(std::span<const std::byte* const> rows, size_t row_bytes, std::byte* to) const;

 private:
  void CheckUnchanged() const;

  Descriptor file_;
  std::string path_;
  struct stat status_;
  std::byte* memory_;
};

// An aligned array that no longer depends on its file. One of over 256 MiB stays a view, aligned or
// not, so that data need not fit in memory.
Array Detach(const Array& array);

}  // namespace kerf::formats
