// A virtual file driver with which HDF5 writes to a FileImage. Its own driver for memory would hold
// a copy of every dataset.
#pragma once

#include <hdf5.h>

#include "formats/file_image.h"

namespace kerf::formats {

struct Hdf5Output {
  FileImage image;
  // If HDF5 writes just these elements, the image shares them.
  Array dataset;
  bool is_out_of_memory = false;
};

// Returns the driver's identifier, or a negative number. Its "driver info" is a pointer to an
// Hdf5Output, which must outlive the file.
hid_t RegisterImageDriver();

}  // namespace kerf::formats
