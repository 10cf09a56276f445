// Making a part of an op's result from parts of its operands, and running such parts in parallel.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// The axis along which a value is cut. None stands for the whole.
using Axis = std::optional<int64_t>;
using Axes = std::vector<Axis>;

// For each operand, the axis whose `count` equal slices give those of a result along `axis`.
// Nothing if a slice there depends on others, or on where it is.
std::optional<Axes> OperandAxes(const ir::Instruction& op, size_t result, int64_t axis,
                                int64_t count);

// Whether it is made again for each part, whoever else reads it.
inline bool IsFree(ir::Value x) {
  return x.ProducedBy(ir::Op::kBroadcast) || (x.ProducedBy(ir::Op::kConstant) && x.rank() == 0);
}

// An extent in parts of one size, but for the last, which may be shorter.
struct Partition {
  int64_t extent = 0, size = 0;

  int64_t count() const { return ir::CeilDivide(extent, size); }
  int64_t last_size() const { return extent - (count() - 1) * size; }
  bool is_ragged() const { return extent % size != 0; }
};

// Writes a `parallel` loop over a partition.
class ParallelLoop {
 public:
  // Appends to region() what makes a part of so many places, and returns its results. It is called
  // again for a shorter last part, and must then ask for the same parts and wholes in their order.
  using Body = std::function<std::vector<ir::Value>(int64_t size)>;

  ParallelLoop(ir::Function& outer, Partition partition) : outer_(outer), partition_(partition) {}

  ir::Function& region() { return *region_; }
  // The region's part of a value that holds all the parts, one after another. That is made once.
  ir::Value Part(const ir::Type& type, const std::function<ir::Value()>& all);
  // A value of the outer function, as the region sees it.
  ir::Value Whole(ir::Value x);

  // The parts of each result lie one after another in a value of the given type.
  std::vector<ir::Value> Append(const Body& body, const std::vector<ir::Type>& results,
                                int64_t tasks, const std::string& scope) &&;

 private:
  ir::Value Invariant(ir::Value x);
  std::shared_ptr<const ir::Function> MakeRegion(const Body& body, int64_t size);

  ir::Function& outer_;
  const Partition partition_;
  std::unique_ptr<ir::Function> region_;
  std::vector<ir::Value> cut_, invariants_;  // The loop's operands.
  size_t parts_taken_ = 0;
  std::map<int, ir::Value> wholes_;  // In the region, by the outer value's id.
};

}  // namespace kerf::passes
