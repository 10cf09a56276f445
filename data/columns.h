// Which columns of a table go to which of a model's inputs.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "kerf/data/schema.h"
#include "kerf/formats/csv.h"

namespace kerf::data {

// How many columns each flattened input takes. One of free length takes all there are.
std::vector<size_t> Widths(const Ports& ports, size_t columns);
// Throws Error unless there are so many.
void CheckCount(const std::vector<std::string>& columns, size_t wanted);

// The ports for one row of a window of that many, if there is one.
Ports ForOneRow(Ports ports, std::optional<int64_t> window);

// See training/model_data.h. `trained_on` is the schema's features.
std::vector<size_t> MatchColumns(const Ports& ports, const std::vector<std::string>& trained_on,
                                 const std::vector<std::string>& columns, bool are_listed);
Arrays InputsFrom(const Table& table, const Ports& ports);

// In a trace: the inputs, with the schema's fills in place of NaN and of empty strings.
Tensors FillGaps(const Tensors& x, const Schema& schema);

}  // namespace kerf::data
