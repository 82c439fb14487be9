"""Local response normalisation across channels, by Schraudolph's fast exponential."""

from libcpp.vector cimport vector

cdef extern from * nogil:
    """
    #define DFFDM_BODY "simd/fast_exp.hpp"
    #define DFFDM_FLOAT_ONLY
    #include "simd/each_isa.hpp"
    #define vector_square(isa, ...) DFFDM_FOR_FLOAT_ISA(isa, square)(__VA_ARGS__)
    #define vector_damp(isa, ...) DFFDM_FOR_FLOAT_ISA(isa, damp)(__VA_ARGS__)
    """
    void vector_square(int isa, const float* x, float* out, int count)
    void vector_damp(int isa, const float* x, const float* squares, float* out, int count, int size, float scale, float beta, float bias)

cdef enum:
    WIDEST_VECTOR = 16
    # Squares are read back at odd offsets, which stalls while their stores are still in flight.
    PIXELS_AT_ONCE = 8


cdef api void normalise_pixels(
    const float* x, float* out, Py_ssize_t pixels, int channels, int size, float alpha, float beta, float bias, int isa
) noexcept nogil:
    """`normalise` for native callers."""
    cdef int before = (size - 1) // 2
    cdef int spacing = channels + size  # the gaps stay zero, and stand for the channels past each end
    cdef vector[float] squares = vector[float](PIXELS_AT_ONCE * spacing + WIDEST_VECTOR)
    cdef Py_ssize_t first = 0, i, at, count
    while first < pixels:
        count = min(pixels - first, <Py_ssize_t>PIXELS_AT_ONCE)
        for i in range(count):
            vector_square(isa, x + (first + i) * channels, &squares[i * spacing + before], channels)
        for i in range(count):
            at = (first + i) * channels
            vector_damp(isa, x + at, &squares[i * spacing], out + at, channels, size, alpha / size, beta, bias)
        first += count


def normalise(const float[:, ::1] x, float[:, ::1] out, int size, float alpha, float beta, float bias, int isa):
    """Write `x * (bias + alpha / size * sum of squares over size channels) ** -beta` to `out`, which may be `x`.

    Both are (pixels, channels). `isa` is from `dffdm._engine.isa.number`.
    """
    if x.shape[0] != out.shape[0] or x.shape[1] != out.shape[1] or size < 1:
        raise ValueError("x and out must have one shape, and size must be positive")
    if x.shape[0] and x.shape[1]:
        with nogil:
            normalise_pixels(&x[0, 0], &out[0, 0], x.shape[0], x.shape[1], size, alpha, beta, bias, isa)
