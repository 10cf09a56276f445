// The rules of `simplify` for convolutions and pooling.
#pragma once

#include <vector>

#include "passes/site.h"

namespace kerf::passes {

// conv(pad(x, 0)) => conv(x) with more padding. After a ReLU a zero never beats the elements beside
// it, so the same holds for a maximum, as long as nobody asks which tap won.
ir::Value PaddingIntoWindow(const Site& site);

// The transpose of the rule above: slice(conv_input_grad(dy)) => conv_input_grad(dy).
ir::Value SliceIntoWindow(const Site& site);

// A ReLU's gradient passes where the maximum that was taken of it is positive, so it is applied to
// the pooled gradient, which is the smaller by a window:
//
//   select(0 < y, max_pool_grad(dy, taps), 0)
//     => max_pool_grad(select(0 < max_pool(y), dy, 0), taps)
//
// A sum over the image, as for a bias, has the same terms on either side of max_pool_grad too.
ir::Value BeforeUnpooling(const Site& site);

// What keeps the order of a window's elements is applied to its maximum alone, as long as nobody
// asks which tap won. A sum of integers may wrap, and so does not keep it.
//
//   max_pool(relu(x)) => relu(max_pool(x)), and max_pool(x + bias) => max_pool(x) + bias
std::vector<ir::Value> PoolFirst(const Site& site);

}  // namespace kerf::passes
