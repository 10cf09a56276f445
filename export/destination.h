// What the path of a library says: its target, its kind, and the files that go beside it.
#pragma once

#include <string>
#include <vector>

#include "codegen/platforms.h"
#include "kerf/export/export.h"

namespace kerf::aot {

struct Destination {
  // Throws Error if the target has no library with that ending.
  Destination(const std::string& path, const ExportOptions& options);

  std::string Beside(const std::string& ending) const;
  // Throws Error unless all the files can be written, and those beside it lose nothing of a user's.
  void Check() const;

  const std::string path;
  const codegen::Platform& platform;
  codegen::LibraryKind kind;
  std::string stem, prefix;  // libfashion.so has fashion.h beside it, and fashion_predict in it.
  std::vector<std::string> endings;  // Of the files beside it.
};

}  // namespace kerf::aot
