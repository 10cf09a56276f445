// What a library works out about a call's sizes, as formulas in the free ones.
#pragma once

#include <vector>

#include "export/library.h"
#include "ir/dim.h"

namespace kerf::aot {

// What must hold of the sizes that the caller gives, besides their bounds.
std::vector<ir::Condition> ConditionsOn(const ExportedStep& step);

// The values of standalone::Program::formulas, in their order, and how many slacks are among them.
struct SizeFormulas {
  ir::Sizes values;
  int64_t slack_count = 0;
};
SizeFormulas FormulasFor(const ExportedCall& call, const ExportedStep& step,
                         const ir::Function& planned);

}  // namespace kerf::aot
