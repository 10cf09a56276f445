// Keeps weights narrow where only they are quantized. The product's operand becomes a formula that
// a tile kernel takes in, and so widens in registers. Codes of 4 bits are packed eight to a word.
//
//   dot(x, transpose(convert(codes) * scale)) => dot(x, convert(transpose(codes))) * scale
//   gather(convert(codes) * scale, ids)       => convert(gather(codes, ids)) * gather(scale, ids)
#pragma once

#include "passes/quantized.h"

namespace kerf::passes {

// For a dot or a conv that gives float32. Null if its kernel could not read the codes in panels.
ir::Value WithNarrowWeights(const ir::Instruction& product, ir::Value x, ir::Value weights);

// Null unless the gather takes rows of a quantized matrix.
ir::Value WithNarrowRows(const ir::Instruction& gather, const std::vector<ir::Value>& in);

}  // namespace kerf::passes
