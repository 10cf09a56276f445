// Sizes in kerf._core: Python's integers, or those of a trace that leaves some axes free.
#pragma once

#include "kerf/tensor/size.h"
#include "python/gil.h"

namespace kerf::python {

// From an integer, or from keras_kerf's Size.
Size SizeFrom(nb::handle size);
Sizes SizesFrom(nb::handle shape);
// An integer, or what `wrap` makes of a free one.
nb::object ToPython(const Size& size, nb::handle wrap);

void BindSizes(nb::module_& module);

}  // namespace kerf::python
