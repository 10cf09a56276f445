#include "passes/schedule.h"

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Value;

// Counts as no memory, so that scalars, such as a step's learning rate, never hold an update back.
constexpr int64_t kNegligibleBytes = 64;

class Scheduler {
 public:
  explicit Scheduler(const ir::Function& source)
      : source_(source),
        uses_(source),
        rewriter_(source),
        buffers_(source.value_count()),
        waiting_on_(source.instructions().size()),
        done_(source.instructions().size()) {
    for (const Instruction& instruction : source.instructions()) {
      if (CallsHost(instruction)) host_calls_.push_back(&instruction);
      if (instruction.op == ir::Op::kRange) ranges_.insert(instruction.position);
      for (const Value result : instruction.results) {
        for (const Instruction* user : uses_.of(result)) ++waiting_on_[user->position];
      }
      for (const Value buffer : BuffersRead(instruction)) {
        buffers_[buffer.id()].readers.push_back(&instruction);
        ++buffers_[buffer.id()].unread;
      }
    }
    for (const Value result : source.results()) buffers_[BufferOf(result).id()].escapes = true;
    for (const auto& [variable, value] : source.updates()) {
      Buffer& buffer = buffers_[BufferOf(value).id()];
      buffer.escapes = true;
      buffer.overwrites = variable;
      buffers_[variable.id()].writer = BufferOf(value).producer();
    }
  }

  std::unique_ptr<ir::Function> Schedule() && {
    for (const Instruction& instruction : source_.instructions()) {
      if (waiting_on_[instruction.position] == 0) candidates_.push_back(&instruction);
    }
    for (const Instruction& instruction : source_.instructions()) {
      if (!done_[instruction.position]) Run(instruction);
      for (; !candidates_.empty(); candidates_.pop_front()) {
        if (ShouldRunEarly(*candidates_.front())) Run(*candidates_.front());
      }
    }
    return rewriter_.Finish();
  }

 private:
  struct Buffer {
    std::vector<const Instruction*> readers;
    int unread = 0;  // How many of them have yet to run.
    bool escapes = false;
    Value overwrites;                     // The variable that this is the new value of.
    const Instruction* writer = nullptr;  // Of a variable's new value.
  };

  static std::vector<Value> BuffersRead(const Instruction& instruction) {
    std::vector<Value> buffers;
    if (!IsLaunch(instruction)) return buffers;
    for (const Value operand : instruction.operands) buffers.push_back(BufferOf(operand));
    std::ranges::sort(buffers, {}, &Value::id);
    buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
    return buffers;
  }

  bool ShouldRunEarly(const Instruction& instruction) const {
    if (done_[instruction.position] || waiting_on_[instruction.position] > 0) return false;
    // It may mention a size that is yet to be computed.
    if (!ranges_.empty() && *ranges_.begin() < instruction.position) return false;
    // A variable is written in place only once no check is left to fail.
    if (!IsLaunch(instruction) || instruction.op == ir::Op::kCheck) return true;
    // The host may have effects of its own, so its calls stay in order.
    if (CallsHost(instruction) && &instruction != host_calls_.front()) return false;
    const std::vector<Value> read = BuffersRead(instruction);
    int64_t growth = 0;
    for (const Value result : instruction.results) {
      const Value variable = buffers_[result.id()].overwrites;
      if (!variable) {
        growth += result.type().bytes();
      } else if (buffers_[variable.id()].unread > std::ranges::count(read, variable)) {
        return false;  // It could not yet be written in place.
      }
    }
    for (const Value value : read) {
      const Buffer& buffer = buffers_[value.id()];
      if (IsWrittenByLaunch(value) && !buffer.escapes && buffer.unread == 1) {
        growth -= value.type().bytes();
      }
    }
    return growth <= kNegligibleBytes;
  }

  void Run(const Instruction& instruction) {
    rewriter_.Keep(instruction);
    done_[instruction.position] = true;
    ranges_.erase(instruction.position);
    if (CallsHost(instruction)) host_calls_.pop_front();
    for (const Value result : instruction.results) {
      for (const Instruction* user : uses_.of(result)) {
        if (--waiting_on_[user->position] == 0) candidates_.push_back(user);
      }
    }
    for (const Value value : BuffersRead(instruction)) {
      Buffer& buffer = buffers_[value.id()];
      if (--buffer.unread > 1) continue;
      candidates_.insert(candidates_.end(), buffer.readers.begin(), buffer.readers.end());
      if (buffer.writer != nullptr) candidates_.push_back(buffer.writer);
    }
  }

  const ir::Function& source_;
  const ir::Uses uses_;
  ir::Rewriter rewriter_;
  std::vector<Buffer> buffers_;  // By value id.
  std::vector<int> waiting_on_;  // By position: how many of its operands are yet to be made.
  std::vector<bool> done_;       // By position.
  std::deque<const Instruction*> candidates_;
  std::deque<const Instruction*> host_calls_;  // Those that have yet to run.
  std::set<int> ranges_;                       // Likewise, by position.
};

}  // namespace

std::unique_ptr<ir::Function> Schedule(const ir::Function& function) {
  return Scheduler(function).Schedule();
}

}  // namespace kerf::passes
