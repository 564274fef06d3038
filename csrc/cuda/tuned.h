// The models that have tuned kernels, as the values of the constant MODEL. A model's entry in
// torch_tigre/_models.py also defines Walk, its struct, and REACH.
#pragma once

#include "../models/sampled.h"

#define SIDDON 1
#define INTERPOLATED 2
#define JOSEPH 3
#define FDK 4
#define FOOTPRINT 5

namespace tt {

using Sampling = Sampled<MODEL == JOSEPH>;

}  // namespace tt
