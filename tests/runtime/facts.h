// What is known of a random program's values, from evaluating it as it grows.
#pragma once

#include <vector>

#include "ir/function.h"

namespace kerf::runtime {

struct Fact {
  Array array;
  bool exact = true;   // No rounding has touched it.
  bool smooth = true;  // Its gradient has no jump that rounding could move.
};

class Facts {
 public:
  explicit Facts(const ir::Function& function) : function_(function) {}

  void Give(ir::Value parameter, const Array& argument);
  // The reference lasts until the function grows.
  Fact& About(ir::Value value);
  // Any integer is.
  bool IsWithin(ir::Value value, double largest);

 private:
  const ir::Function& function_;
  std::vector<Fact> facts_;  // By value id.
  size_t evaluated_ = 0;     // How many instructions have their facts.
};

}  // namespace kerf::runtime
