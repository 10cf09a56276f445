// The names that Keras derives from a class's name.
#pragma once

#include <string>
#include <typeinfo>

#include "formats/snake_case.h"

namespace kerf::graph {

using formats::SnakeCase;

// "dense" for 0, and then "dense_1" and so on.
std::string Numbered(const std::string& name, int number);

// With its namespaces.
std::string QualifiedName(const std::type_info& type);

// Keeps later default names clear of `name`, which came from a file.
void ReserveName(const std::string& name);

// Objects of `type` are of the class `name` from now on.
void SetClassName(const std::type_info& type, const std::string& name);
bool HasClassName(const std::type_info& type);

// While one lives, the initializers, activations and their kin that this thread registers are
// Keras's own, and so never stand in for a user's function of the same name.
class BuiltInScope {
 public:
  BuiltInScope();
  BuiltInScope(const BuiltInScope&) = delete;
  BuiltInScope& operator=(const BuiltInScope&) = delete;
  ~BuiltInScope();
};

}  // namespace kerf::graph
