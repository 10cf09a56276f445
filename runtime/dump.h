// Writes a program as it is after each pass, into a folder of its own.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "ir/function.h"
#include "ir/remarks.h"
#include "ir/text.h"

namespace kerf::runtime {

// All here throws Error if it cannot write.
class Dump {
 public:
  // Makes the first of parent/001, parent/002 and so on that is not there yet.
  explicit Dump(const std::filesystem::path& parent, ir::PrintOptions options = {});

  // NN-STAGE.kir begins with the remarks since the last stage, and timings.txt gets a line.
  void Add(std::string_view stage, const ir::Function& function, double milliseconds);

 private:
  void Append(const std::string& name, const std::string& text) const;

  std::filesystem::path folder_;
  ir::PrintOptions options_;
  ir::Remarks remarks_;
  int count_ = 0;
};

}  // namespace kerf::runtime
