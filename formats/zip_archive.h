// Zip archives in memory, the container of both .keras and .npz.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file_image.h"
#include "kerf/base/array.h"

struct zip;
struct zip_source;

namespace kerf::formats {

bool IsZip(std::string_view bytes);

class ZipReader {
 public:
  explicit ZipReader(Array bytes);

  std::vector<std::string> Names() const;
  bool Has(const std::string& name) const;
  // Inflates a member if need be, and verifies its checksum.
  Array Read(const std::string& name) const;
  // The same, but one that is not compressed is a view of the archive, with no alignment.
  Array View(const std::string& name) const;

 private:
  Array bytes_;
  std::unique_ptr<zip_source, void (*)(zip_source*)> source_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

struct ZipMember {
  std::string name;
  FileImage content;
};

// Members are stored uncompressed, as Keras and numpy store them. The result shares their bytes.
FileImage EncodeZip(const std::vector<ZipMember>& members);

}  // namespace kerf::formats
