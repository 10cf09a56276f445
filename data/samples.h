// Checking, cutting and weighting sets of samples.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "kerf/data/data.h"

namespace kerf {

// Throws an Error that names an array unless there are samples, and all arrays have as many.
int64_t CountSamples(const Samples& samples);

// How many elements each sample of a batch of this shape has, or kNone if that is not known.
inline int64_t SampleSize(const Shape& shape) {
  return shape.empty() ? kNone : ElementCount(Shape(shape.begin() + 1, shape.end()));
}

// Of the shapes and the elements. It goes on from `sum`.
uint32_t Checksum(const Arrays& arrays, uint32_t sum = 0);

// A copy of these rows.
Array TakeRows(const Array& array, std::span<const int64_t> rows);

// Views of samples [begin, end).
Samples SliceSamples(const Samples& samples, int64_t begin, int64_t end);

// All but the last `fraction` of the samples, and those.
std::pair<Data, Data> HoldOut(const Data& data, double fraction);

// The same arrays with these sample weights, if there are any.
Data WithSampleWeights(Data data, const Arrays& weights);

// Gives each sample the weight of its class, or 1. Targets are class numbers if `is_sparse`, and
// otherwise one-hot unless they have one column.
Samples WithClassWeights(Samples samples, const std::map<int64_t, double>& weights, bool is_sparse);

}  // namespace kerf
