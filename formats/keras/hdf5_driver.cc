#include "formats/keras/hdf5_driver.h"

#include <H5FDdevelop.h>

#include <cstdint>
#include <new>

namespace kerf::formats {
namespace {

struct File : H5FD_t {
  Hdf5Output* output;
  haddr_t end_of_addresses;
};

File& Own(H5FD_t* file) { return static_cast<File&>(*file); }
const File& Own(const H5FD_t* file) { return static_cast<const File&>(*file); }

// No exception may cross the library.
template <typename Change>
herr_t Attempt(H5FD_t* file, Change change) noexcept {
  try {
    change(*Own(file).output);
    return 0;
  } catch (const std::bad_alloc&) {
    Own(file).output->is_out_of_memory = true;
    return -1;
  }
}

H5FD_t* Open(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*limit*/) {
  return new (std::nothrow)
      File{{}, *static_cast<Hdf5Output* const*>(H5Pget_driver_info(access)), 0};
}

herr_t Close(H5FD_t* file) {
  delete &Own(file);
  return 0;
}

// Without a sieve buffer, a dataset comes to Write in its own memory.
herr_t Query(const H5FD_t* /*file*/, unsigned long* features) {
  *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA |
              H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
  return 0;
}

haddr_t EndOfAddresses(const H5FD_t* file, H5FD_mem_t /*kind*/) {
  return Own(file).end_of_addresses;
}

herr_t SetEndOfAddresses(H5FD_t* file, H5FD_mem_t /*kind*/, haddr_t end) {
  Own(file).end_of_addresses = end;
  return 0;
}

haddr_t EndOfFile(const H5FD_t* file, H5FD_mem_t /*kind*/) {
  return Own(file).output->image.size();
}

herr_t Read(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset, size_t size,
            void* to) {
  Own(file).output->image.Read(offset, {static_cast<char*>(to), size});
  return 0;
}

herr_t Write(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset, size_t size,
             const void* from) {
  return Attempt(file, [&](Hdf5Output& output) {
    if (from == output.dataset.bytes() && size == output.dataset.byte_size()) {
      output.image.Share(offset, output.dataset);
    } else {
      output.image.Write(offset, {static_cast<const char*>(from), size});
    }
  });
}

herr_t Truncate(H5FD_t* file, hid_t /*transfer*/, hbool_t /*is_closing*/) {
  return Attempt(file,
                 [&](Hdf5Output& output) { output.image.Resize(Own(file).end_of_addresses); });
}

}  // namespace

hid_t RegisterImageDriver() {
  const H5FD_class_t driver = {.version = H5FD_CLASS_VERSION,
                               .value = H5_VFD_RESERVED,  // The first that is not the library's.
                               .name = "kerf_image",
                               .maxaddr = INT64_MAX,
                               .fc_degree = H5F_CLOSE_WEAK,
                               .fapl_size = sizeof(Hdf5Output*),
                               .open = Open,
                               .close = Close,
                               .query = Query,
                               .get_eoa = EndOfAddresses,
                               .set_eoa = SetEndOfAddresses,
                               .get_eof = EndOfFile,
                               .read = Read,
                               .write = Write,
                               .truncate = Truncate,
                               .fl_map = H5FD_FLMAP_DICHOTOMY};
  return H5FDregister(&driver);
}

}  // namespace kerf::formats
