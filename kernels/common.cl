// Stands before every kernel. All are OpenCL C 1.2, with no local memory or barriers, and
// right for any size of work group. The grid is rounded up, so each first checks its index against `items`.
//
// Values are dense floats in the order (row, column, channel). Sizes are arguments, so that no size needs a rebuild.

#ifndef LANES
#define LANES 4  // channels in a vector; the host picks a width that divides the channels, so vectors are aligned
#endif
#ifndef ACTIVATION
#define ACTIVATION Identity  // of those in activations.cl
#endif

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#if LANES == 1
typedef float vec;
#else
typedef JOIN(float, LANES) vec;
#endif

typedef union {
    vec whole;
    float lanes[LANES];
} Lanes;

// A loop that is unrolled, so that the arrays it indexes stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)

// The grid's second dimension is the image in a batch. In every buffer, images lie `pitch` floats apart.
#define GRID int items, int pitch
#define TO_PICTURE(buffer) buffer += (int)get_global_id(1) * pitch

#define INPUT __global const float* restrict
#define OUTPUT __global float* restrict
#define LOAD(pointer) (*(__global const vec*)(pointer))
#define STORE(pointer, value) (*(__global vec*)(pointer) = (value))

// Where a result goes, and what is done to it on the way. The bits of `finish` are those of lowering.py.
#define DESTINATION OUTPUT output, int start, int finish, INPUT bias, INPUT residual, INPUT numbers, INPUT rounding_step
#define ADD_BIAS 1
#define ADD_RESIDUAL 2
#define RELU 4  // a bit, so that layers with and without it share a program
#define ROUND 8  // to whole numbers, for the integer convolution that reads it

#define FINISH(result, at, channel)                                                                        \
    do {                                                                                                   \
        vec value = result;                                                                                \
        if (finish & ADD_BIAS) value += LOAD(bias + (channel));                                            \
        if (finish & ADD_RESIDUAL) value += LOAD(residual + (at));                                         \
        if (finish & RELU) value = value < 0.0f ? (vec)(0.0f) : value;                                     \
        value = ACTIVATION(value, numbers, channel);                                                       \
        if (finish & ROUND) value = rint(clamp(value / LOAD(rounding_step + (channel)), -127.0f, 127.0f)); \
        STORE(output + start + (at), value);                                                               \
    } while (0)

// A window that slides over the input.
#define WINDOW int window_height, int window_width, int down, int across, int top, int left

// How a kernel starts in which one item makes one vector. SECOND_INPUT follows if its operation is a Join, then the
// operation's constants, and then DESTINATION.
#define BY_VECTOR GRID, INPUT input, int height, int width, int channels, WINDOW, int out_width
#define SECOND_INPUT INPUT second, int second_height, int second_width, int second_channels
#define FIND_VECTOR FIND_VECTOR_AMONG(channels)
#define FIND_VECTOR_AMONG(out_channels)                          \
    if ((int)get_global_id(0) >= items) return;                  \
    TO_PICTURE(input), TO_PICTURE(output), TO_PICTURE(residual); \
    const int at = get_global_id(0) * LANES, channel = at % (out_channels)
