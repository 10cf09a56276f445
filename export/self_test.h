// What a library's self-test expects.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/machine.h"
#include "export/library.h"
#include "runtime/standalone/layout.h"

namespace kerf::aot {

// There are none if the model refuses the sample. They are computed with the least that any machine
// here has, and so are the same on all.
std::vector<standalone::Answer> SelfTestAnswers(const ExportedStep& step, DType precision,
                                                const codegen::Machine& target);

// Whatever the weights' values.
int64_t MostAnswers(const ExportedStep& step);

}  // namespace kerf::aot
