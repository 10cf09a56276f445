// HDF5 files in memory, as trees of numeric arrays.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kerf/ir/array.h"

namespace kerf::formats {

bool IsHdf5(std::string_view bytes);

class Hdf5Reader {
 public:
  explicit Hdf5Reader(Array bytes);
  Hdf5Reader(const Hdf5Reader&) = delete;
  Hdf5Reader& operator=(const Hdf5Reader&) = delete;
  ~Hdf5Reader();

  bool HasRootAttribute(const char* name) const;

  // Every dataset by its path. One that is stored as Array would hold it is a view of the file's
  // bytes, not a copy.
  std::map<std::string, Array> ReadDatasets() const;

 private:
  Array bytes_;
  int64_t file_;
};

Array EncodeHdf5(const std::map<std::string, Array>& datasets);

}  // namespace kerf::formats
