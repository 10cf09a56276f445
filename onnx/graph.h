// Traces the graph of an ONNX file, node by node.
#pragma once

#include <map>
#include <string>

#include "onnx/node.h"

namespace kerf::onnx {

// Throws an Error that lists every operator that Kerf lacks, or says what else keeps the graph from
// being traced: its opset, a cycle, or functions that nest too deep or spell out too much.
void CheckGraph(const formats::OnnxFile& file);

// In a trace. `given` has the graph's inputs and initializers, by name.
TensorList TraceGraph(const formats::OnnxFile& file, const std::map<std::string, Tensor>& given,
                      KnownValues known);

}  // namespace kerf::onnx
