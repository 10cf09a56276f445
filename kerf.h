// All of Kerf's public API.
#pragma once

// IWYU pragma: begin_exports
#include "kerf/formats/array_file.h"
#include "kerf/formats/config.h"
#include "kerf/formats/csv.h"
#include "kerf/formats/image.h"
#include "kerf/graph/dynamic.h"
#include "kerf/graph/gradient.h"
#include "kerf/graph/jit.h"
#include "kerf/graph/network.h"
#include "kerf/graph/nn.h"
#include "kerf/graph/ops.h"
#include "kerf/graph/random.h"
#include "kerf/graph/registry.h"
#include "kerf/graph/scan.h"
#include "kerf/ir/array.h"
#include "kerf/ir/error.h"
#include "kerf/layers/layers.h"
#include "kerf/training/callbacks.h"
#include "kerf/training/distribution.h"
#include "kerf/training/image_folder.h"
#include "kerf/training/model.h"
#include "kerf/training/optimizers.h"
#include "kerf/training/sequential.h"
// IWYU pragma: end_exports
