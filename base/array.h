// Numbers or strings in memory: a dense, row-major array that holds or borrows its elements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/dtype.h"
#include "kerf/base/shape.h"

namespace kerf {

// Copies share their elements, as numpy's arrays do; Clone makes new ones.
class KERF_API Array {
 public:
  // An array of shape (0,).
  Array() = default;

  // Array({2, 2}, {1.0f, 2.0f, 3.0f, 4.0f}) copies the values, and takes its type from them.
  template <typename T>
  Array(Shape shape, const std::vector<T>& values) : Array(Zeros(std::move(shape), DTypeOf<T>())) {
    CheckSize(values.size());
    std::copy(values.begin(), values.end(), data<T>());
  }
  template <typename T>
  Array(Shape shape, std::initializer_list<T> values)
      : Array(std::move(shape), std::vector<T>(values)) {}

  static Array Zeros(Shape shape, DType dtype = DType::kFloat32);
  static Array Full(Shape shape, double value, DType dtype = DType::kFloat32);
  static Array Uninitialized(Shape shape, DType dtype = DType::kFloat32);

  // A vector that holds copies of these. Its elements are StringRefs.
  static Array Strings(const std::vector<std::string>& texts);

  // Uses the caller's memory, which must outlive the array's copies unless `owner` keeps it alive.
  static Array Borrow(Shape shape, DType dtype, void* data, std::shared_ptr<void> owner = nullptr);
  template <typename T>
  static Array Borrow(Shape shape, T* data) {
    return Borrow(std::move(shape), DTypeOf<T>(), data);
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return ByteSize(dtype_, static_cast<std::size_t>(size_)); }

  std::byte* bytes() { return data_.get(); }
  const std::byte* bytes() const { return data_.get(); }

  // These throw Error unless T is the element type.
  template <typename T>
  T* data() {
    CheckDType(DTypeOf<T>());
    return reinterpret_cast<T*>(bytes());
  }
  template <typename T>
  const T* data() const {
    CheckDType(DTypeOf<T>());
    return reinterpret_cast<const T*>(bytes());
  }
  template <typename T>
  std::span<T> values() {
    return {data<T>(), static_cast<std::size_t>(size_)};
  }
  template <typename T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<std::size_t>(size_)};
  }

  // The element at a row-major position, whatever the type.
  double At(std::int64_t position) const;

  template <typename T>
  std::vector<T> ToVector() const {
    const Array converted = AsType(DTypeOf<T>());
    return std::vector<T>(converted.data<T>(), converted.data<T>() + size_);
  }

  std::string_view StringAt(std::int64_t position) const;

  // It copies the bytes of strings too.
  Array Clone() const;

  // The same elements if they have the type already. Integers wrap, and floats saturate as
  // integers.
  Array AsType(DType dtype) const;

  // Views of the same elements. One size given to Reshape may be -1, and is then inferred.
  Array Reshape(const Shape& shape) const;
  Array Rows(std::int64_t begin, std::int64_t end) const;

 private:
  void CheckDType(DType wanted) const;
  void CheckSize(std::size_t count) const;
  void CheckPosition(std::int64_t position) const;

  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  std::int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

}  // namespace kerf
