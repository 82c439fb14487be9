// Convolution as a matrix product. One item keeps ROWS pixels by COLUMNS vectors of output channels in registers.
// Neighbouring items take neighbouring channels of the same pixels, so on a GPU they share their inputs and read
// adjacent weights. The products of Winograd's method run here too, as the groups of a pointwise convolution.

#ifndef ROWS
#define ROWS 4
#endif
#ifndef COLUMNS
#define COLUMNS 2
#endif
#ifndef DEPTH
#define DEPTH 1  // input channels in one load: 1 or 4
#endif
#ifndef POINTWISE
#define POINTWISE 0  // the window is one pixel, with no stride or padding
#endif
#define BLOCK (COLUMNS * LANES)  // output channels of an item

#define ACCUMULATE(number)                                              \
    {                                                                   \
        vec w[COLUMNS];                                                 \
        EACH(c, COLUMNS) w[c] = LOAD(weights + c * LANES);              \
        EACH(r, ROWS) EACH(c, COLUMNS) sums[r][c] += (vec)(number) * w[c];\
        weights += weight_step;                                         \
    }

// Each `_step` is a distance in floats: to the next pixel, group, block of outputs, or input channel's weights.
__kernel void conv(GRID, INPUT input, int height, int width, int in_pixel_step, int in_group_step,
                   INPUT zeros, INPUT weights, int weight_group_step, int weight_block_step, int weight_step,
                   int group_inputs, int group_outputs, WINDOW, int pixels, int out_width, int out_pixel_step,
                   int out_group_step, DESTINATION) {
    const int item = get_global_id(0);
    if (item >= items) return;
    TO_PICTURE(input), TO_PICTURE(output), TO_PICTURE(residual);
    const int blocks = (group_outputs + BLOCK - 1) / BLOCK, strips = (pixels + ROWS - 1) / ROWS;
    const int block = item % blocks, first = item / blocks % strips * ROWS, group = item / blocks / strips;
    input += group * in_group_step;
    weights += group * weight_group_step + block * weight_block_step;

    vec sums[ROWS][COLUMNS];
    EACH(r, ROWS) EACH(c, COLUMNS) sums[r][c] = 0.0f;
    __global const float* rows[ROWS];

#if POINTWISE
    EACH(r, ROWS) rows[r] = input + min(first + r, pixels - 1) * in_pixel_step;
    {
#else
    int ys[ROWS], xs[ROWS];
    EACH(r, ROWS) {
        ys[r] = (first + r) / out_width * down - top;
        xs[r] = (first + r) % out_width * across - left;
    }
    for (int dy = 0; dy < window_height; dy++) for (int dx = 0; dx < window_width; dx++) {
        EACH(r, ROWS) {
            const int y = ys[r] + dy, x = xs[r] + dx;
            rows[r] = (uint)y < (uint)height && (uint)x < (uint)width ? input + (y * width + x) * in_pixel_step : zeros;
        }
#endif
        for (int k = 0; k < group_inputs; k += DEPTH) {
#if DEPTH == 4
            float4 four[ROWS];
            EACH(r, ROWS) four[r] = *(__global const float4*)(rows[r] + k);
            ACCUMULATE(four[r].x) ACCUMULATE(four[r].y) ACCUMULATE(four[r].z) ACCUMULATE(four[r].w)
#else
            ACCUMULATE(rows[r][k])
#endif
        }
    }

    EACH(r, ROWS) EACH(c, COLUMNS) {
        const int channel = block * BLOCK + c * LANES;
        if (first + r < pixels && channel < group_outputs)
            FINISH(sums[r][c], (first + r) * out_pixel_step + group * out_group_step + channel,
                   group * group_outputs + channel);
    }
}
