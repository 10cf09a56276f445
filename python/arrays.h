// NumPy's arrays, and lists and dicts of them, to Kerf's and back.
#pragma once

#include <vector>

#include "kerf/tensor/tensor.h"
#include "python/gil.h"

namespace kerf::python {

void ImportNumpy();

// Lends arrays to Kerf for as long as it lives. It copies only those that are not dense, or whose
// type Kerf lacks. It is made and destroyed with the GIL.
class Loan {
 public:
  // None is no array.
  Arrays Borrow(nb::handle nest);

 private:
  Array BorrowOne(nb::handle object);

  std::vector<nb::object> lent_;
};

// The results share the arrays' memory, but for strings, which become an array of objects.
nb::object ToPython(const Array& array);
nb::object ToPython(const Arrays& arrays);

}  // namespace kerf::python
