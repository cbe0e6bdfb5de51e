// Prints what CuTe's own TiledMMA and TiledCopy give each thread, as offsets into a tile.
#include <cstdio>
#include <cute/tensor.hpp>

using namespace cute;

template <class Element, class Layout>
auto tile(Layout layout) {
  alignas(1024) static Element storage[1];
  return make_tensor(+storage, layout);
}

template <class Element, int Rows, int Cols>
auto row_major() {
  return tile<Element>(Layout<Shape<Int<Rows>, Int<Cols>>, Stride<Int<Cols>, _1>>{});
}

// One line: the label, then each thread's values in turn, `step` apart.
template <class Tensor, class Slice>
void dump(char const* label, Tensor whole, int threads, int step, Slice slice) {
  printf("%s", label);
  for (int thread = 0; thread < threads; ++thread) {
    auto part = slice(thread, whole);
    for (int value = 0; value < size(part); value += step) printf(" %d", int(&part(value) - &whole(0)));
  }
  printf("\n");
}

#define DUMP(label, Tiled, partition, whole, step) \
  dump(label, whole, size(TiledMma{}), step, [](int t, auto x) { return Tiled{}.get_slice(t).partition(x); })
