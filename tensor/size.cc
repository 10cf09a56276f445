#include "kerf/tensor/size.h"

#include <fmt/format.h>

#include "tensor/trace.h"

namespace kerf {

Size::Size(const ir::Dim& dim) : number_(dim.constant().value_or(kNone)) {
  if (!dim.constant()) expression_ = std::make_shared<const ir::Dim>(dim);
}

ir::Dim Size::dim() const { return expression_ != nullptr ? *expression_ : number_; }
bool Size::is_free() const { return expression_ != nullptr && !expression_->is_unknown(); }
bool Size::Is(const Size& other) const { return dim() == other.dim() && !dim().is_unknown(); }

int64_t Size::number() const {
  return is_free() ? tensor::Trace::For("A free Size").Fix(*expression_) : number_;
}

bool operator==(const Size& x, const Size& y) {
  if (!x.is_free() && !y.is_free()) return x.number() == y.number();
  return x.Is(y) ||
         tensor::Trace::For("A free Size").Decide({x.dim() - y.dim(), /*is_equation=*/true});
}

bool operator<=(const Size& x, const Size& y) {
  if (!x.is_free() && !y.is_free()) return x.number() <= y.number();
  return tensor::Trace::For("A free Size").Decide({y.dim() - x.dim()});
}

Size operator+(const Size& x, const Size& y) { return Size(x.dim() + y.dim()); }
Size operator-(const Size& x, const Size& y) { return Size(x.dim() - y.dim()); }
Size operator*(const Size& x, const Size& y) { return Size(x.dim() * y.dim()); }

Size FloorDivide(const Size& x, int64_t divisor) {
  if (divisor < 1)
    throw Error(fmt::format("A Size's divisor must be positive, but is {}.", divisor));
  return Size(FloorDivide(x.dim(), divisor));
}

Size Sizes::product() const { return Size(ir::ProductOf(tensor::DimsOf(*this))); }

Shape Sizes::numbers() const {
  Shape shape;
  for (const Size& size : *this) shape.push_back(size.number());
  return shape;
}

ir::Sizes tensor::DimsOf(const Sizes& sizes) {
  ir::Sizes dims;
  for (const Size& size : sizes)
    dims.push_back(size.is_free() || size.number() >= 0 ? size.dim() : ir::Dim::Unknown());
  return dims;
}

}  // namespace kerf
