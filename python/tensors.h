// The tensor layer in kerf._core, on which keras_kerf stands.
#pragma once

#include <string>

#include "kerf/tensor/tensor.h"
#include "python/gil.h"

namespace kerf::python {

// Throws Error for one that Kerf lacks.
DType DTypeNamed(const std::string& name);

// A Python function of a flat list of tensors, which gives such a list or a dict. It is borrowed,
// and may be called without the GIL.
TensorFunction TracedBy(nb::handle function);
// The same for a whole program. With free sizes its exceptions are Errors, so that the tracer tries
// again with numbers.
TensorFunction TracedAsProgramBy(nb::handle function);

// Tensor, Variable and the ops.
void BindTensors(nb::module_& module);
// Functions of functions: compiling, control flow and gradients.
void BindTransforms(nb::module_& module);

}  // namespace kerf::python
