// The names that Keras derives from a class's name.
#pragma once

#include <string>
#include <string_view>
#include <typeinfo>

namespace kerf::graph {

// "Conv2DTranspose" gives "conv2d_transpose", and "LeakyReLU" gives "leaky_re_lu".
std::string SnakeCase(std::string_view class_name);

// "dense" for 0, and then "dense_1" and so on.
std::string Numbered(const std::string& name, int number);

// With its namespaces.
std::string QualifiedName(const std::type_info& type);

// Keeps later default names clear of `name`, which came from a file.
void ReserveName(const std::string& name);

// Objects of `type` are of the class `name` from now on.
void SetClassName(const std::type_info& type, const std::string& name);
bool HasClassName(const std::type_info& type);

}  // namespace kerf::graph
