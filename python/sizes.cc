#include "python/sizes.h"

#include "kerf/tensor/front_end.h"

namespace kerf::python {

Size SizeFrom(nb::handle size) {
  if (nb::isinstance<nb::int_>(size) || !nb::hasattr(size, "for_kerf"))
    return nb::cast<int64_t>(size);
  const nb::object own = CallPython(size.attr("for_kerf"));
  return nb::isinstance<Size>(own) ? nb::cast<Size>(own) : nb::cast<int64_t>(own);
}

Sizes SizesFrom(nb::handle shape) {
  Sizes sizes;
  for (const nb::handle size : shape) sizes.push_back(SizeFrom(size));
  return sizes;
}

nb::object ToPython(const Size& size, nb::handle wrap) {
  return size.is_free() ? CallPython(wrap, size) : nb::int_(size.number());
}

void BindSizes(nb::module_& module) {
  using Other = nb::handle;
  nb::class_<Size>(module, "Size")
      .def("is_free", &Size::is_free)
      .def("number", &Size::number)
      .def("example", front_end::ExampleOf)
      .def("add", [](const Size& x, Other y) { return x + SizeFrom(y); })
      .def("multiply", [](const Size& x, Other y) { return x * SizeFrom(y); })
      .def("floor_divide", [](const Size& x, int64_t y) { return FloorDivide(x, y); })
      .def("equals", [](const Size& x, Other y) { return x == SizeFrom(y); })
      .def("is_at_most", [](const Size& x, Other y) { return x <= SizeFrom(y); });
}

}  // namespace kerf::python
