// FDK's redundancy weights for a batch of circular cone-beam scans without half fans, in one launch
// where torch takes over a hundred. The rules are those of `arc_of`, `shares` and `parker` in
// torch_tigre/_analytic/redundancy.py, as `Coverage.shares` combines them, and are explained there.
// Constants: MOST_VIEWS a scan, VIEWS a block, and the VIEW numbers of a view.
//
// A block orders all the views of one scan in shared memory, by counting, and then writes the
// weights of VIEWS of them. Whatever a scan has once, every thread works out for itself.
#include "../core.h"

using namespace tt;

constexpr double PI = 3.141592653589793, TURN = 2 * PI;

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
    full = gap <= greater(2.5 * next, PI / 9) + 1e-6;
  }

  TT_INLINE double position(int place) const {
    const int k = place + cut;
    return (k < views ? ranked[k] : ranked[k - views] + TURN) - ranked[cut];
  }

  TT_INLINE double step(int place) const { return position(place + 1) - position(place); }
};

// The views [first, end) that repeat the one at `place`, being within `close` of one another.
struct Repeats {
  int first, end;

  TT_INLINE Repeats(const Arc& arc, int place, double close) : first(place), end(place + 1) {
    while (first > 0 && arc.step(first - 1) <= close) --first;
    while (end < arc.views && arc.step(end - 1) <= close) ++end;
  }
};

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
  __shared__ double numbers[MOST_VIEWS], ranked[MOST_VIEWS];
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

  // The usual step is the least such that half of the arc lies in steps no longer than it.
  const Arc arc(ranked, views);
  const double last = arc.position(views - 1);
  for (int i = threadIdx.x; i < views - 1; i += blockDim.x) {
    double within = 0;
    for (int j = 0; j < views - 1; ++j) within += arc.step(j) <= arc.step(i) ? arc.step(j) : 0;
    numbers[i] = within >= last / 2 ? arc.step(i) : TURN;
  }
  __syncthreads();
  double usual = TURN;
  for (int i = 0; i < views - 1; ++i) usual = lesser(usual, numbers[i]);
  const double close = greater(0.05 * usual, 1e-6);

  const bool closed = parker < 0 ? arc.full : !parker && (arc.full || arc.gap <= PI / 2);
  const bool equal = parker < 0 ? TURN - arc.gap <= PI + 1e-5 : !parker;
  const Repeats head(arc, 0, close), tail(arc, views - 1, close);
  const bool wraps = closed || head.end == views;
  const double start = -(wraps ? arc.gap : arc.step(head.end - 1)) / 2;
  const double stop = last + (wraps ? arc.gap : arc.step(tail.first - 1)) / 2;
  const double coverage = clamp(stop - start, 0.0, TURN), excess = coverage - PI;
  auto edge = [&](int place) {
    return place == 0       ? start
           : place == views ? stop
                            : arc.position(place) - arc.step(place - 1) / 2;
  };
  for (int view = first_view; view < lesser(first_view + VIEWS, views); ++view) {
    const int place = (ranks[view] - arc.cut + views) % views;
    const Repeats own(arc, place, close);
    const double share = (edge(own.end) - edge(own.first)) / (own.end - own.first);
    const double along = arc.position(place) - start;
    for (int u = threadIdx.x; u < columns; u += blockDim.x) {
      weights[(scan + view) * columns + u] = closed ? share / 2
                                             : equal
                                                 ? PI / views
                                                 : share * rise(along, excess - 2 * fan[u]) *
                                                       rise(coverage - along, excess + 2 * fan[u]);
    }
  }
}
