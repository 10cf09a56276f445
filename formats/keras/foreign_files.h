// Files that are mistaken for Keras's, and what to do with them instead.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kerf::formats {

// Each throws an Error, which leaves the file's name to the caller, if it knows the format.

// A folder, or the prefix by which TensorFlow names a checkpoint.
void RefuseForeignPath(const std::string& path);
void RefuseForeignArchive(const std::vector<std::string>& members);
void RefuseForeignFile(const std::string& path, std::string_view bytes);

}  // namespace kerf::formats
