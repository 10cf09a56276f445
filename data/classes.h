// Classes: their names in a schema, their numbers as targets, and their subfolders.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kerf/data/schema.h"

namespace kerf::data {

using Names = std::vector<std::string>;

// How many classes an output tells apart.
int64_t CountClasses(const Ports::Output& output);
bool TakesOneHot(const Ports::Output& output);
// From a vector of class numbers.
Array AsTargets(const Array& labels, const Ports::Output& output);

Names KnownClasses(const Schema& schema, size_t output);
// Unless the output has names already. They must be all there are, or their numbers would be a
// guess.
void AdoptClasses(const Names& names, const std::string& path, size_t index, const Ports& ports,
                  Schema& schema);

struct LabelledFile {
  std::string path;
  int32_t label;
};

// The subfolders' names, sorted.
Names ClassesIn(const std::string& folder);
// What `list` finds in the subfolder of each class. The classes are spread evenly through the
// result.
std::vector<LabelledFile> ListByClass(const std::string& folder, const Names& classes,
                                      const std::function<Names(const std::string&)>& list);

}  // namespace kerf::data
