// The values of the constant MODEL, and the ray model that it names.
#pragma once

#include "../sampled.h"
#include "../siddon.h"

#define SIDDON 0
#define INTERPOLATED 1
#define JOSEPH 2
#define FDK 3

namespace tt {

using Sampling = Sampled<MODEL == JOSEPH>;

#if MODEL == SIDDON
using RayModel = Siddon;
#else
using RayModel = Sampling;
#endif

}  // namespace tt
