// How ops read their operands' types, and their axes.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/type.h"
#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// Whether it is a C++ number, written in the function or given to it.
bool IsNumber(const Tensor& tensor);

// Keras's promotion. A float wins over an integer, and that over bool. Two of a kind give the
// narrowest type that holds both, and float32 if no integer does.
DType Promote(DType x, DType y);
// That of all the operands. A C++ number counts only if it is of a higher kind than every tensor.
DType ResultType(const std::vector<Tensor>& operands);
// The same, but float32 in place of any integer type.
DType FloatResultType(const std::vector<Tensor>& operands);

// From zero. These throw Error for an axis that is out of range or repeated.
int64_t ResolveAxis(int64_t axis, int64_t rank);
ir::Dims ResolveAxes(const Ints& axes, int64_t rank);  // All of them if none is given.

}  // namespace kerf::tensor
