// Several adjacent elements in one access.
#pragma once

#include <cute/arch/copy.hpp>

namespace cute_gemm {

using namespace cute;

template <class Element, int Width>
using Vector = uint_bit_t<Width * 8 * sizeof(Element)>;

template <class T>
CUTE_DEVICE T load_one(T const* from) {
  T value;
  UniversalCopy<T>::copy(*from, value);
  return value;
}

template <int Width, class Element>
CUTE_DEVICE Vector<Element, Width> load_vector(Element const* from) {
  return load_one(reinterpret_cast<Vector<Element, Width> const*>(from));
}

template <class T, int Count>
CUTE_DEVICE void load_into(T (&registers)[Count], void const* from) {
  auto vector = load_vector<Count>(static_cast<T const*>(from));
  memcpy(registers, &vector, sizeof(vector));
}

template <class Packed, class Element>
CUTE_DEVICE void store_vector(Packed const& vector, Element* to) {
  UniversalCopy<Packed>::copy(vector, *reinterpret_cast<Packed*>(to));
}

template <class T, int Count>
CUTE_DEVICE void store_from(T const (&registers)[Count], void* to) {
  Vector<T, Count> vector;
  memcpy(&vector, registers, sizeof(vector));
  store_vector(vector, to);
}

// The 8 elements that begin `shift` (0 to 7) into two adjacent vectors of 16-bit elements.
// That is how a row that starts anywhere is moved by aligned accesses.
CUTE_DEVICE uint128_t shifted(uint128_t const& low, uint128_t const& high, unsigned shift) {
  uint32_t words[8];
  memcpy(words, &low, 16), memcpy(words + 4, &high, 16);
  CUTE_UNROLL  // registers take no run-time index, so the words move by two and then by one
  for (int i = 0; i < 6; ++i) words[i] = shift & 4 ? words[i + 2] : words[i];
  CUTE_UNROLL
  for (int i = 0; i < 5; ++i) words[i] = shift & 2 ? words[i + 1] : words[i];
  CUTE_UNROLL
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], shift % 2 * 16);
  uint128_t vector;
  memcpy(&vector, words, 16);
  return vector;
}

}  // namespace cute_gemm
