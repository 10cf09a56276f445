// The numbers of the fields are those of TensorFlow's event.proto, summary.proto and graph.proto.
#include "formats/event_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <system_error>

#include "formats/file.h"

namespace kerf::formats {
namespace {

template <typename T>
std::string LittleEndian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field begins with its number and one of four wire types.
std::string Field(int number, int64_t value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, double value) {
  return Varint(number << 3 | 1) + LittleEndian(value);
}
std::string Field(int number, float value) { return Varint(number << 3 | 5) + LittleEndian(value); }
std::string Field(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

// CRC-32C, masked as TFRecord has it.
std::string Checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (0x82f63b78 * (crc & 1));
  }
  return LittleEndian<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8);
}

double SecondsSince1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string NodeDef(const GraphNode& node) {
  std::string fields = Field(1, node.name) + Field(2, node.op);
  for (const std::string& input : node.inputs) fields += Field(3, input);
  std::string shapes;
  for (const Shape& shape : node.output_shapes) {
    std::string dims;
    for (const int64_t size : shape) dims += Field(2, Field(1, size));
    shapes += Field(7, dims);
  }
  return fields + Field(5, Field(1, "_output_shapes") + Field(2, Field(1, shapes)));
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
  Write(Field(3, "brain.Event:2"));
}

void EventFile::WriteScalar(const std::string& tag, double value, int64_t step) {
  Write(Field(2, step) + Field(5, Field(1, Field(1, tag) + Field(2, static_cast<float>(value)))));
}

void EventFile::WriteGraph(const std::vector<GraphNode>& nodes) {
  std::string graph;
  for (const GraphNode& node : nodes) graph += Field(1, NodeDef(node));
  Write(Field(4, graph));
}

void EventFile::Write(const std::string& fields) {
  const std::string event = Field(1, SecondsSince1970()) + fields;
  const std::string length = LittleEndian<uint64_t>(event.size());
  const std::string record = length + Checksum(length) + event + Checksum(event);
  if (std::fwrite(record.data(), record.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0) {
    ThrowUnwritable(path_);
  }
}

}  // namespace kerf::formats
