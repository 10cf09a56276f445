// Numbers a library's constant arrays by how they are computed from the model's variables. Arrays
// with one number are stored once, and the weights' layout so never depends on their values.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "export/library.h"

namespace kerf::aot {

class Origins {
 public:
  int Of(const runtime::Storage& variable);
  std::vector<int> OfResults(const ir::Function& function, const std::vector<int>& parameters);

 private:
  // Of the results, whatever their layouts. Fusions and reorders differ from one machine to the
  // next, and do not count.
  std::vector<int> OfValues(const ir::Function& function, const std::vector<int>& parameters);
  int Number(std::string description);

  std::unordered_map<std::string, int> numbers_;
};

}  // namespace kerf::aot
