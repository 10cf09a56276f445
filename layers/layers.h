// The whole library of layers, initializers, regularizers and constraints.
#pragma once

#include "kerf/layers/activation.h"
#include "kerf/layers/attention.h"
#include "kerf/layers/augmentation.h"
#include "kerf/layers/convolution.h"
#include "kerf/layers/core.h"
#include "kerf/layers/dropout.h"
#include "kerf/layers/encoding.h"
#include "kerf/layers/images.h"
#include "kerf/layers/initializers.h"
#include "kerf/layers/merging.h"
#include "kerf/layers/normalization.h"
#include "kerf/layers/pooling.h"
#include "kerf/layers/recurrent.h"
#include "kerf/layers/regularizers.h"
#include "kerf/layers/reshaping.h"
#include "kerf/layers/wrappers.h"
