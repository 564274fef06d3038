// Writes NaN wherever an unusable view has had a say. Constant: REAL.
//
// A geometry on the GPU cannot be checked without waiting. So a view that is not finite, or is
// degenerate, is replaced by a harmless one and marked in its Pose, and these kernels run last.
#include "device.h"

using namespace tt;

// A block owns one view of one item.
extern "C" __global__ void spoil_projections(REAL* projections, const Pose<REAL>* poses, Grid g) {
  if (!poses[g.first_view(blockIdx.x / g.views) + blockIdx.x % g.views].unusable) return;
  const Long pixels = Long(g.nv) * g.nu;
  for (Long i = threadIdx.x; i < pixels; i += blockDim.x) {
    projections[blockIdx.x * pixels + i] = not_a_number();
  }
}

// A block owns one item.
extern "C" __global__ void spoil_volumes(REAL* volumes, const Pose<REAL>* poses, Grid g) {
  bool found = false;
  for (int view = threadIdx.x; view < g.views; view += blockDim.x) {
    found |= poses[g.first_view(blockIdx.x) + view].unusable != 0;
  }
  if (!__syncthreads_or(found)) return;
  const Long voxels = Long(g.nz) * g.ny * g.nx;
  for (Long i = threadIdx.x; i < voxels; i += blockDim.x) {
    volumes[blockIdx.x * voxels + i] = not_a_number();
  }
}
