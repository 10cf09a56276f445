// A table's rows in the order of their dates, features from the calendar, and windows of rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/data/data.h"
#include "kerf/data/schema.h"
#include "kerf/formats/csv.h"

namespace kerf::data {

// What is given, or else what is stored, or else what the model's input implies.
TimeSeries Settle(const TimeSeries& given, const TimeSeries& stored, const Ports& ports);

std::vector<std::string> CalendarNames(const TimeSeries& series);

// Gives a table whose first kept column has the dates these features: its own, in their order, with
// the calendar's among them. The series learns the order of day and month. Returns notes.
std::vector<std::string> ApplyDates(Table& table, const std::vector<std::string>& features,
                                    TimeSeries& series, bool sorts);

// Samples of `length` consecutive rows, from each of `starts`. They are cut as they are needed,
// since together they would take `length` times the memory.
class Windows final : public Dataset {
 public:
  // `rows` has the shapes of the inputs for one row. The targets have a row for each sample.
  Windows(Arrays rows, TensorSpecs inputs, int64_t length, std::vector<int64_t> starts,
          Arrays targets);

  int64_t size() const override { return std::ssize(starts_); }
  Samples Get(std::span<const int64_t> indices) override;

 private:
  Arrays rows_;
  TensorSpecs inputs_;
  int64_t length_;
  std::vector<int64_t> starts_;
  Arrays targets_;
};

}  // namespace kerf::data
