// A CSV file as a model's samples. See DataFile.
#pragma once

#include <optional>

#include "formats/csv_file.h"
#include "kerf/data/data_file.h"

namespace kerf::data {

Reading ReadTable(const formats::CsvFile& file, const DataFileOptions& options, DataUse use,
                  const Ports& ports, Schema& schema);

// Whether it has the columns that the model was trained to predict.
bool HasTargets(const formats::CsvFile& file, const DataFileOptions& options, const Schema& schema);

std::optional<TableSummary> Summarize(const formats::CsvFile& file, const DataFileOptions& options,
                                      int64_t width);

// What those have in common.

// So many rows show which columns are text, and which are ids.
inline constexpr int64_t kSurveyedRows = 2000;

CsvOptions CsvOptionsFor(const DataFileOptions& options, const TimeSeries& series);
// Such as "id", "customer_id", "PassengerId" or "Unnamed: 0", with no value twice.
bool IsId(const formats::CsvColumn& column);
bool IsAmong(const std::string& name, const std::vector<std::string>& names);
std::string LeftOut(const std::string& column);

}  // namespace kerf::data
