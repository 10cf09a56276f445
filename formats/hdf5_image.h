// HDF5 files in memory, as trees of numeric arrays.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kerf/ir/array.h"

namespace kerf::formats {

bool IsHdf5(std::string_view bytes);

// Both are by path.
struct Hdf5Tree {
  std::map<std::string, Array> datasets;
  // The attribute "name" of each group that has one.
  std::map<std::string, std::string> group_names;
};

class Hdf5Reader {
 public:
  explicit Hdf5Reader(Array bytes);
  Hdf5Reader(const Hdf5Reader&) = delete;
  Hdf5Reader& operator=(const Hdf5Reader&) = delete;
  ~Hdf5Reader();

  bool HasRootAttribute(const char* name) const;

  // A dataset that is stored as Array would hold it is a view of the file's bytes, not a copy.
  Hdf5Tree ReadTree() const;

 private:
  Array bytes_;
  int64_t file_;
};

Array EncodeHdf5(const Hdf5Tree& tree);

}  // namespace kerf::formats
