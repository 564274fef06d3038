// Copies projections to packs in [view][v][u] for the footprint model's transposes, and multiplies
// each pixel by its own factor. Constant: WIDTH. A thread owns a pixel.
#include "../models/footprint.h"
#include "sharing.h"

using namespace tt;

extern "C" __global__ void weigh_pixels(const float* __restrict__ projections, Pack* packs,
                                        const Pose<float>* __restrict__ poses, Grid g,
                                        Sharing sharing) {
  Digits block;
  const int pixels = g.nv * g.nu;
  const int pixel = block.next(ceil_div(pixels, blockDim.x)) * blockDim.x + threadIdx.x;
  const int walk = block.next(g.views);
  if (pixel >= pixels) return;
  const Group group(sharing, block.rest);
  Pack pack;
  for (int lane = 0; lane < WIDTH; ++lane) {
    const Long image = group.image(poses, walk, lane);
    pack.item[lane] = image < 0 ? 0 : projections[image * pixels + pixel];
  }
  packs[(Long(block.rest) * g.views + walk) * pixels + pixel] =
      pack.times(Footprint::length(poses[group.first_walk + walk], g, pixel % g.nu, pixel / g.nu));
}
