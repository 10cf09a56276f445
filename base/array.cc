#include "kerf/base/array.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/element.h"
#include "kerf/base/error.h"

namespace kerf {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

int64_t KnownElementCount(const Shape& shape) {
  const int64_t count = ElementCount(shape);
  if (count == kNone) {
    throw Error(fmt::format("An array needs every size, but got shape {}.", ShapeToString(shape)));
  }
  return count;
}

// Linux may promise more than this, and then kill the process that uses it.
size_t MemoryOfMachine() {
  static const size_t bytes = [] {
    struct sysinfo machine;
    if (sysinfo(&machine) != 0) return SIZE_MAX;
    const size_t swap = machine.totalswap * machine.mem_unit;
    size_t memory = machine.totalram * machine.mem_unit;
    if (size_t quota = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> quota) {
      memory = std::min(memory, quota);
    }
    return memory + swap;
  }();
  return bytes;
}

// Returns null if there is not enough memory. Weights and arenas are streamed through on every
// call, so large blocks ask for huge pages, which spare most of the TLB misses.
void* AllocateAligned(size_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (huge && bytes > MemoryOfMachine()) return nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kCacheLine, std::max(bytes, kCacheLine)) != 0) {
    return nullptr;
  }
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

// A view of a file need not be aligned.
template <typename T>
T ElementAt(const std::byte* elements, int64_t position) {
  T element;
  std::memcpy(&element, elements + position * sizeof(T), sizeof(T));
  return element;
}

// One block has the elements, and then their bytes.
Array CloneStrings(const Array& strings) {
  size_t bytes = strings.byte_size();
  for (const StringRef& text : strings.values<StringRef>()) bytes += text.size;
  const auto block =
      std::make_shared<Array>(Array::Uninitialized({static_cast<int64_t>(bytes)}, DType::kUInt8));
  Array copy = Array::Borrow(strings.shape(), DType::kString, block->bytes(), block);
  char* next = reinterpret_cast<char*>(block->bytes() + strings.byte_size());
  for (StringRef* element = copy.data<StringRef>();
       const StringRef& text : strings.values<StringRef>()) {
    *element++ = {next, text.size};
    next = std::copy_n(text.data, text.size, next);
  }
  return copy;
}

}  // namespace

Array Array::Uninitialized(Shape shape, DType dtype) {
  const size_t bytes = ByteSize(dtype, KnownElementCount(shape));
  void* memory = AllocateAligned(bytes);
  if (memory == nullptr) {
    const std::string what =
        dtype == DType::kUInt8 && shape.size() == 1
            ? "one block"
            : fmt::format("a {} array of shape {}", DTypeName(dtype), ShapeToString(shape));
    throw Error(fmt::format("Out of memory: {} needs {} MiB.", what, bytes >> 20));
  }
  return Borrow(std::move(shape), dtype, memory, std::shared_ptr<void>(memory, std::free));
}

Array Array::Zeros(Shape shape, DType dtype) {
  Array array = Uninitialized(std::move(shape), dtype);
  std::fill_n(array.bytes(), array.byte_size(), std::byte{0});
  return array;
}

Array Array::Strings(const std::vector<std::string>& texts) {
  std::vector<StringRef> borrowed;
  borrowed.reserve(texts.size());
  for (const std::string& text : texts) borrowed.push_back({text.data(), text.size()});
  return Borrow({std::ssize(texts)}, borrowed.data()).Clone();
}

Array Array::Full(Shape shape, double value, DType dtype) {
  Array array = Uninitialized(std::move(shape), dtype);
  WithElementType(dtype, [&]<typename T>(T) {
    std::ranges::fill(array.values<T>(), ConvertElement<T>(value));
  });
  return array;
}

Array Array::Borrow(Shape shape, DType dtype, void* data, std::shared_ptr<void> owner) {
  Array array;
  array.dtype_ = dtype;
  array.size_ = KnownElementCount(shape);
  array.shape_ = std::move(shape);
  array.data_ = std::shared_ptr<std::byte>(std::move(owner), static_cast<std::byte*>(data));
  return array;
}

double Array::At(int64_t position) const {
  CheckPosition(position);
  return WithElementType(dtype_, [&]<typename T>(T) {
    return ConvertElement<double>(ElementAt<T>(bytes(), position));
  });
}

std::string_view Array::StringAt(int64_t position) const {
  CheckPosition(position);
  return data<StringRef>()[position].view();
}

Array Array::Clone() const {
  if (dtype_ == DType::kString) return CloneStrings(*this);
  Array copy = Uninitialized(shape_, dtype_);
  std::copy_n(bytes(), byte_size(), copy.bytes());
  return copy;
}

Array Array::AsType(DType dtype) const {
  if (dtype == dtype_) return *this;
  Array converted = Uninitialized(shape_, dtype);
  WithElementType(dtype_, [&]<typename From>(From) {
    WithElementType(dtype, [&]<typename To>(To) {
      const std::byte* const from = bytes();
      for (int64_t i = 0; To& element : converted.values<To>())
        element = ConvertElement<To, From>(ElementAt<From>(from, i++));
    });
  });
  return converted;
}

Array Array::Reshape(const Shape& shape) const {
  Array view = *this;
  view.shape_ = shape;
  if (const auto inferred = std::ranges::find(view.shape_, kNone); inferred != view.shape_.end()) {
    *inferred = 1;
    const int64_t others = ElementCount(view.shape_);
    *inferred = others > 0 ? size_ / others : kNone;
  }
  if (ElementCount(view.shape_) != size_) {
    throw Error(fmt::format("An array of shape {} cannot be reshaped to {}.", ShapeToString(shape_),
                            ShapeToString(shape)));
  }
  return view;
}

Array Array::Rows(int64_t begin, int64_t end) const {
  if (shape_.empty() || begin < 0 || begin > end || end > shape_[0]) {
    throw Error(fmt::format("An array of shape {} has no rows {} to {}.", ShapeToString(shape_),
                            begin, end));
  }
  Shape shape = shape_;
  shape[0] = 1;
  const size_t row_bytes = ElementCount(shape) * ByteSize(dtype_);
  shape[0] = end - begin;
  return Borrow(std::move(shape), dtype_, data_.get() + begin * row_bytes, data_);
}

void Array::CheckDType(DType wanted) const {
  if (wanted != dtype_) {
    throw Error(fmt::format("The array holds {}, not {}. Convert it with AsType.",
                            DTypeName(dtype_), DTypeName(wanted)));
  }
}

void Array::CheckPosition(int64_t position) const {
  if (position < 0 || position >= size_)
    throw Error(fmt::format("Position {} is outside an array of {} elements.", position, size_));
}

void Array::CheckSize(size_t count) const {
  if (static_cast<int64_t>(count) != size_) {
    throw Error(fmt::format("An array of shape {} needs {} values, but got {}.",
                            ShapeToString(shape_), size_, count));
  }
}

}  // namespace kerf
