// The names that Keras derives from a class's, for layers and for the groups of their weights.
#pragma once

#include <string>
#include <string_view>

namespace kerf::formats {

// "Conv2DTranspose" gives "conv2d_transpose", and "LeakyReLU" gives "leaky_re_lu".
std::string SnakeCase(std::string_view class_name);

}  // namespace kerf::formats
