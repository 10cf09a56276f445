#include "training/batches.h"

#include <fmt/format.h>

#include <cstring>
#include <numeric>
#include <random>

namespace kerf::training {
namespace {

Shape WithRows(Shape shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

// As a user would write it: "x", "y[1]" or "x[\"image\"]".
template <typename Visitor>
void ForEachNamed(const Arrays& arrays, const std::string& name, const Visitor& visit) {
  if (arrays.is_leaf()) return visit(name, arrays.leaf());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::string key = arrays.is_map() ? '"' + arrays.keys()[i] + '"' : std::to_string(i);
    ForEachNamed(arrays.at(i), arrays.size() == 1 ? name : name + "[" + key + "]", visit);
  }
}

}  // namespace

int64_t CountSamples(const Samples& samples) {
  std::string first;
  int64_t count = 0;
  const auto check = [&](const std::string& name, const Array& array) {
    if (array.rank() == 0 || array.shape()[0] == 0) {
      throw Error(fmt::format("The array {} has no samples: its shape is {}.", name,
                              ShapeToString(array.shape())));
    }
    if (first.empty()) std::tie(first, count) = std::pair(name, array.shape()[0]);
    if (array.shape()[0] != count) {
      throw Error(fmt::format("The array {} has {} samples, but {} has {}.", name, array.shape()[0],
                              first, count));
    }
  };
  ForEachNamed(samples.x, "x", check);
  if (first.empty()) throw Error("There are no input arrays.");
  ForEachNamed(samples.y, "y", check);
  ForEachNamed(samples.sample_weight, "sample_weight", check);
  return count;
}

Samples SliceSamples(const Samples& samples, int64_t begin, int64_t end) {
  const auto rows = [&](const Array& array) { return array.Rows(begin, end); };
  return {samples.x.Map(rows), samples.y.Map(rows), samples.sample_weight.Map(rows)};
}

Batches::Batches(const Samples& samples, int64_t batch_size)
    : arrays_({samples.x, samples.y, samples.sample_weight}),
      sources_(arrays_.Flatten()),
      pointers_(sources_.size()),
      samples_(CountSamples(samples)),
      batch_size_(std::min(batch_size, samples_)) {
  if (batch_size < 1) throw Error(fmt::format("batch_size must be positive, not {}.", batch_size));
}

TensorSpecs Batches::SpecsOf(int64_t batch) const {
  return arrays_.Map([&](const Array& array) {
    return TensorSpec{WithRows(array.shape(), SizeOf(batch)), array.dtype()};
  });
}

void Batches::Shuffle(uint64_t seed) {
  if (order_.empty()) {
    order_.resize(samples_);
    for (const Array& source : sources_) {
      buffers_.push_back(
          Array::Uninitialized(WithRows(source.shape(), batch_size_), source.dtype()));
    }
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::shuffle(order_.begin(), order_.end(), std::mt19937_64(seed));
}

std::span<const void* const> Batches::Get(int64_t batch) {
  const int64_t first = batch * batch_size_;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const std::byte* source = sources_[i].bytes();
    const size_t row_bytes = sources_[i].byte_size() / samples_;
    if (order_.empty()) {
      pointers_[i] = source + first * row_bytes;
      continue;
    }
    for (int64_t row = 0; row < SizeOf(batch); ++row) {
      std::memcpy(buffers_[i].bytes() + row * row_bytes, source + order_[first + row] * row_bytes,
                  row_bytes);
    }
    pointers_[i] = buffers_[i].bytes();
  }
  return pointers_;
}

}  // namespace kerf::training
