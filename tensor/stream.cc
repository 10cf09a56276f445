#include "kerf/tensor/stream.h"

#include "tensor/stream_state.h"

namespace kerf {
namespace {

thread_local tensor::StreamState* current_stream = nullptr;

}  // namespace

Stream::Stream() : state_(std::make_shared<tensor::StreamState>()) {}

void Stream::Reset() const {
  const std::lock_guard lock(state_->turn);
  state_->Clear();
}

Stream::Scope::Scope(const Stream& stream)
    : state_(stream.state_), previous_(std::exchange(current_stream, state_.get())) {
  state_->turn.lock();
}

Stream::Scope::~Scope() {
  state_->turn.unlock();
  current_stream = previous_;
}

namespace tensor {

StreamState* StreamState::Current() { return current_stream; }

SharedStorage StreamState::Find(const SharedStorage& variable) const {
  const auto copy = copies_.find(variable);
  return copy != copies_.end() ? copy->second : variable;
}

SharedStorage StreamState::Own(const SharedStorage& variable) {
  if (!copies_.contains(variable)) {
    copies_[variable] = std::make_shared<runtime::Storage>(variable->contents().Clone());
    runners_.clear();  // Some may read the original.
  }
  return copies_[variable];
}

std::shared_ptr<runtime::Runner> StreamState::RunnerFor(
    const std::shared_ptr<const void>& program, const runtime::Executable& executable,
    const std::vector<SharedStorage>& variables) {
  if (const auto known = runners_.find(program); known != runners_.end()) return known->second;
  std::erase_if(runners_, [](const auto& runner) { return runner.first.expired(); });
  std::vector<SharedStorage> own;
  for (const SharedStorage& variable : variables)
    own.push_back(executable.signature().updated[own.size()] ? Own(variable) : Find(variable));
  return runners_[program] = own == variables ? nullptr : runtime::Checked(executable.Bind(own));
}

void StreamState::Clear() {
  runners_.clear();
  copies_.clear();
}

SharedStorage InStream(const SharedStorage& variable) {
  return current_stream != nullptr ? current_stream->Find(variable) : variable;
}

SharedStorage OwnInStream(const SharedStorage& variable) {
  return current_stream != nullptr ? current_stream->Own(variable) : variable;
}

}  // namespace tensor
}  // namespace kerf
