// HDF5 files in memory, as trees of numeric arrays and text attributes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file_image.h"
#include "kerf/base/array.h"

namespace kerf::formats {

std::string Hdf5Version();

bool IsHdf5(std::string_view bytes);

// By path. That of the root is "".
struct Hdf5Tree {
  std::map<std::string, Array> datasets{};
  // The attributes of each group, by name. One that is not text is an empty list.
  std::map<std::string, std::map<std::string, std::vector<std::string>>> texts{};

  const std::vector<std::string>* FindTexts(const std::string& group,
                                            const std::string& name) const;
  // An attribute that is one string, or else "".
  std::string Text(const std::string& group, const std::string& name) const;
};

// A mapped file does not stay in memory beside the datasets that have been copied out of it.
Hdf5Tree DecodeHdf5(Array bytes);
// The result shares the datasets' elements.
FileImage EncodeHdf5(const Hdf5Tree& tree);

}  // namespace kerf::formats
