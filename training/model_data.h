// Files of data, matched to a model by its schema.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data_file.h"
#include "kerf/formats/csv.h"
#include "kerf/training/model.h"

namespace kerf {

// Its outputs have losses only once it is compiled.
KERF_API Ports PortsOf(const Model& model);

//   model->Fit(ReadData(*model, {"churn.csv", {.targets = {"left"}}}, DataUse::kTrain).data);
KERF_API Reading ReadData(Model& model, const DataFile& file, DataUse use = DataUse::kPredict);

// For a table that has text, and a compiled model that takes one vector of numbers: a new model,
// with the same layers behind stock ones that encode the columns. In any other case, the model
// itself.
KERF_API Ref<Model> WithEncoder(const Ref<Model>& model, const DataFile& file,
                                std::vector<std::string>* notes = nullptr);

// The places in `columns` of those that fill the model's flattened inputs, end to end. They go by
// the names of the columns that it was trained on, or else by those of its inputs: "age" takes the
// column "age", and "pixel" takes "pixel_0", "pixel_1" and so on. What has no name goes by order.
// Throws Error where that would be a guess.
//
// With `are_listed`, a user has put just these columns in order, and may have renamed some.
KERF_API std::vector<std::size_t> MatchColumns(const Model& model,
                                               const std::vector<std::string>& columns,
                                               bool are_listed = false);

// The model's inputs, each of its own type, from features that are in MatchColumns's order.
KERF_API Arrays InputsFrom(const Table& table, const Model& model);

}  // namespace kerf
