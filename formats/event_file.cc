#include "formats/event_file.h"

#include <absl/crc/crc32c.h>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <system_error>

#include "formats/events.pb.h"
#include "formats/file.h"

namespace kerf::formats {
namespace {

template <typename T>
std::string LittleEndian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// CRC-32C, masked as TFRecord has it.
std::string Checksum(std::string_view bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

double SecondsSince1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Describe(const GraphNode& node, events::Node& message) {
  message.set_name(node.name);
  message.set_op(node.op);
  for (const std::string& input : node.inputs) message.add_inputs(input);
  events::Node::NamedAttribute& shapes = *message.add_attributes();
  shapes.set_name("_output_shapes");
  for (const Shape& shape : node.output_shapes) {
    events::Shape& axes = *shapes.mutable_value()->mutable_list()->add_shapes();
    for (const int64_t size : shape) axes.add_axes()->set_size(size);
  }
}

[[noreturn]] void ThrowUnwritable(const std::string& path) {
  throw Error(
      fmt::format("Cannot write \"{}\". {}.", path, std::generic_category().message(errno)));
}

}  // namespace

EventFile::EventFile(const std::string& folder) : file_(nullptr, std::fclose) {
  static std::atomic<int> count = 0;
  path_ = fmt::format("{}/events.out.tfevents.{:.0f}.kerf.{}.{}", folder, SecondsSince1970(),
                      getpid(), count++);
  CreateFolderOf(path_);
  file_.reset(std::fopen(path_.c_str(), "wxe"));
  if (!file_) ThrowUnwritable(path_);
  events::Event event;
  event.set_file_version("brain.Event:2");
  Write(event);
}

void EventFile::WriteScalar(const std::string& tag, double value, int64_t step) {
  events::Event event;
  event.set_step(step);
  events::Summary::Scalar& scalar = *event.mutable_summary()->add_scalars();
  scalar.set_tag(tag);
  scalar.set_value(static_cast<float>(value));
  Write(event);
}

void EventFile::WriteGraph(const std::vector<GraphNode>& nodes) {
  events::Event event;
  for (const GraphNode& node : nodes) Describe(node, *event.mutable_graph()->add_nodes());
  Write(event);
}

void EventFile::Write(events::Event& event) {
  event.set_wall_time(SecondsSince1970());
  const std::string bytes = event.SerializeAsString();
  const std::string length = LittleEndian<uint64_t>(bytes.size());
  const std::string record = length + Checksum(length) + bytes + Checksum(bytes);

  if (std::fwrite(record.data(), record.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0) {
    ThrowUnwritable(path_);
  }
}

}  // namespace kerf::formats
