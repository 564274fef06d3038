// FDK's redundancy weights for a batch of circular cone-beam scans without half fans, in one launch
// where torch takes over a hundred. The rules are those of torch_tigre/_analytic/redundancy.py,
// as `Coverage.shares` combines them, and are explained there.
// Constants: MOST_VIEWS a scan, VIEWS a block, and the VIEW numbers of a view.
//
// A block orders all the views of one scan in shared memory, by counting, and then writes the
// weights of VIEWS of them. Whatever a scan has once, every thread works out for itself.
#include "../core.h"

using namespace tt;

constexpr double PI = 3.141592653589793, TURN = 2 * PI, WIDE = PI / 9, FADE = PI / 4;

// A NaN counts as zero, which keeps the order whole. The operator gives NaN for such a scan anyway.
TT_INLINE double within_a_turn(double angle) {
  const double rest = fmod(angle, TURN);
  return rest < 0 ? rest + TURN : rest > 0 ? rest : 0;
}

TT_INLINE double rise(double distance, double width) {
  const double sine = sin(PI / 2 * clamp(distance / greater(width, 1e-100), 0.0, 1.0));
  return sine * sine;
}

// The views in their order round the circle, which is cut open at its largest gap.
struct Arc {
  const double* ranked;  // their angles from the first view, rising
  int views, cut;        // the first of `ranked` after the gap
  double gap;
  bool full;

  TT_INLINE Arc(const double* angles, int count) : ranked(angles), views(count) {
    auto after = [&](int k) { return (k + 1 < views ? ranked[k + 1] : TURN) - ranked[k]; };
    double most = 0, next = 0;
    for (int k = 0; k < views; ++k) most = greater(most, after(k));
    int widest = 0;
    for (int k = 0; k < views; ++k) widest = after(k) > most - 1e-5 ? k : widest;
    for (int k = 0; k < views; ++k) next = k == widest ? next : greater(next, after(k));
    cut = (widest + 1) % views, gap = after(widest);
    full = gap <= greater(2.5 * next, WIDE) + 1e-6;
  }

  TT_INLINE double position(int place) const {
    const int k = place + cut;
    return (k < views ? ranked[k] : ranked[k - views] + TURN) - ranked[cut];
  }

  // The gap after a view.
  TT_INLINE double step(int place) const {
    return place + 1 < views ? position(place + 1) - position(place) : gap;
  }

  // The last view at or before an angle from the first.
  TT_INLINE int before(double angle) const {
    int low = 0, high = views;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (position(middle) <= angle ? low : high) = middle;
    }
    return low;
  }
};

// The views [first, end) that are joined to the one at `place` by steps no longer than `close`.
struct Run {
  int first, end;

  TT_INLINE Run(const double* steps, int views, int place, double close)
      : first(place), end(place + 1) {
    while (first > 0 && steps[first - 1] <= close) --first;
    while (end < views && steps[end - 1] <= close) ++end;
  }
};

// The largest gap between the views' directions. The whole block calls it, and it uses `room`.
TT_INLINE double largest_folded_gap(const Arc& arc, double* room) {
  for (int i = threadIdx.x; i < arc.views; i += blockDim.x) {
    const double opposite = within_a_turn(arc.position(i) + PI + 1e-9);  // past a tie
    const int other = arc.before(opposite);
    room[i] = lesser(arc.step(i), arc.position(other) + arc.step(other) - opposite);
  }
  __syncthreads();
  double most = 0;
  for (int i = 0; i < arc.views; ++i) most = greater(most, room[i]);
  __syncthreads();
  return most;
}

// Sets `marks` to 1 for each gap that is skipped, and else to 0, and says whether there are
// several. The whole block calls it.
TT_INLINE bool mark_skipped_holes(const Arc& arc, const double* steps, double fan, double* marks) {
  const int views = arc.views;
  const double step = largest_folded_gap(arc, marks), hole = 3 * step + 1e-6;
  const double wide = greater(hole, WIDE + 1e-6), reach = 2 * fan + 1.01 * step;
  int holes = 0;
  for (int i = 0; i < views; ++i) holes += steps[i] > hole;
  if (holes < 2) return false;

  bool has_half_turn = false;
  for (int i = 0, first = 0; i < views; ++i) {
    has_half_turn |= arc.position(i) - arc.position(first) + step > PI - 1e-5;
    if (steps[i] > wide) first = i + 1;
  }
  for (int i = threadIdx.x; i < views; i += blockDim.x) {
    bool skipped = steps[i] > hole;
    if (skipped && !(steps[i] > wide && has_half_turn)) {
      for (int j = 0; j < views; ++j) {
        const double apart = arc.position(j) + steps[j] / 2 - arc.position(i) - steps[i] / 2;
        const bool clash = fabs(within_a_turn(apart) - PI) < (steps[i] + steps[j]) / 2 + reach;
        skipped &= !(steps[j] > hole && clash);
      }
    }
    marks[i] = skipped;
  }
  __syncthreads();
  double count = 0, total = 0;
  for (int i = 0; i < views; ++i) count += marks[i], total += marks[i] * steps[i];
  const bool several = marks[views - 1] != 0 && count > 1 && total > WIDE + 1e-6;
  __syncthreads();
  return several;
}

// The least step such that half of the arc lies in steps no longer than it. The whole block calls
// it.
TT_INLINE double usual_step(const double* steps, int views, double* room) {
  for (int i = threadIdx.x; i < views - 1; i += blockDim.x) {
    double within = 0, all = 0;
    for (int j = 0; j < views - 1; ++j)
      all += steps[j], within += steps[j] <= steps[i] ? steps[j] : 0;
    room[i] = within >= all / 2 ? steps[i] : TURN;
  }
  __syncthreads();
  double usual = TURN;
  for (int i = 0; i < views - 1; ++i) usual = lesser(usual, room[i]);
  __syncthreads();
  return usual;
}

// The angle about z of the line from a view's source to its isocentre, which are the first and the
// last of its vectors.
TT_INLINE double turn_of(const double* view) {
  return atan2(view[VIEW - 2] - view[1], view[VIEW - 3] - view[0]);
}

// `vectors` is [scan][view][VIEW], `fan` is [column], and `weights` is [scan][view][column].
// `parker` is 1 or 0 to force the short-scan weights on or off, or else -1.
extern "C" __global__ void __launch_bounds__(256)
    redundancy(const double* __restrict__ vectors, const double* __restrict__ fan, double* weights,
               int views, int columns, int parker) {
  __shared__ double numbers[MOST_VIEWS], ranked[MOST_VIEWS], steps[MOST_VIEWS];
  __shared__ struct {
    short first, last;
  } runs[MOST_VIEWS];
  __shared__ int ranks[MOST_VIEWS];
  const int blocks = ceil_div(views, VIEWS), first_view = blockIdx.x % blocks * VIEWS;
  const Long scan = Long(blockIdx.x / blocks) * views;
  for (int i = threadIdx.x; i < views; i += blockDim.x)
    numbers[i] =
        within_a_turn(turn_of(vectors + (scan + i) * VIEW) - turn_of(vectors + scan * VIEW));
  __syncthreads();
  for (int i = threadIdx.x; i < views; i += blockDim.x) {
    int rank = 0;
    for (int j = 0; j < views; ++j)
      rank += numbers[j] < numbers[i] || (numbers[j] == numbers[i] && j < i);
    ranks[i] = rank, ranked[rank] = numbers[i];
  }
  __syncthreads();

  const Arc arc(ranked, views);
  for (int i = threadIdx.x; i < views; i += blockDim.x) steps[i] = arc.step(i);
  const double widest_fan = greater(fabs(fan[0]), fabs(fan[columns - 1]));
  const bool broken = parker && mark_skipped_holes(arc, steps, widest_fan, numbers);
  double usual = 0;
  if (broken) {  // which is the same for the whole block
    double kept = 0;
    for (int i = 0; i < views; ++i) {
      if (numbers[i] == 0) kept += arc.step(i), usual += arc.step(i) * arc.step(i);
    }
    usual /= greater(kept, 1e-9);
    for (int i = threadIdx.x; i < views; i += blockDim.x) {
      const Run run(numbers, views, i, 0);
      runs[i] = {short(run.first), short(run.end - 1)};
      if (numbers[i] != 0) steps[i] = usual;
    }
  }
  __syncthreads();
  auto trust = [&](double angle, int place) {
    const double first = arc.position(runs[place].first), last = arc.position(runs[place].last);
    return 1e-8 +
           rise(last - first, FADE) * rise(lesser(angle - first, last - angle) + usual / 2, FADE);
  };

  const double close = greater(0.05 * usual_step(steps, views, numbers), 1e-6);
  const bool closed =
      broken || (parker < 0 ? arc.full : !parker && (arc.full || arc.gap <= PI / 2));
  const Run head(steps, views, 0, close), tail(steps, views, views - 1, close);
  const bool wraps = closed || head.end == views;
  const double lead = steps[wraps ? views - 1 : head.end - 1] / 2;
  const double trail = steps[wraps ? views - 1 : tail.first - 1] / 2;
  const double coverage = clamp(lead + arc.position(views - 1) + trail, 0.0, TURN);
  const double excess = coverage - PI;
  const bool nearly_parallel = widest_fan < PI / 720 && excess > -1e-3;
  const bool equal = parker < 0 ? TURN - arc.gap <= PI + 1e-5 && !nearly_parallel : !parker;

  for (int view = first_view; view < lesser(first_view + VIEWS, views); ++view) {
    const int place = (ranks[view] - arc.cut + views) % views;
    const Run own(steps, views, place, close);  // the views that repeat this one
    double share = own.first ? steps[own.first - 1] / 2 : lead;
    for (int i = own.first; i < own.end - 1; ++i) share += steps[i];
    share = (share + (own.end < views ? steps[own.end - 1] / 2 : trail)) / (own.end - own.first);
    const double along = lead + arc.position(place);
    for (int u = threadIdx.x; u < columns; u += blockDim.x) {
      double& weight = weights[(scan + view) * columns + u];
      if (broken) {
        const double other = within_a_turn(arc.position(place) + PI + 2 * fan[u]);
        const int low = arc.before(other);
        const bool is_last = low == views - 1;
        const double next = is_last ? trust(other - TURN, 0) : trust(other, low + 1);
        const double ours = trust(arc.position(place), place);
        weight = share * ours / (ours + greater(trust(other, low), next));
      } else if (closed || equal) {
        weight = closed ? share / 2 : PI / views;
      } else {
        weight =
            share * rise(along, excess - 2 * fan[u]) * rise(coverage - along, excess + 2 * fan[u]);
      }
    }
  }
}
