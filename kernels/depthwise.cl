// Depthwise convolution. One item makes one vector. Weights are in the order (row, column, channel).

__kernel void depthwise(BY_VECTOR, INPUT weights, DESTINATION) {
    FIND_VECTOR;
    const int first_y = at / channels / out_width * down - top, first_x = at / channels % out_width * across - left;

    vec sum = 0.0f;
    for (int y = max(first_y, 0); y < min(first_y + window_height, height); y++)
        for (int x = max(first_x, 0); x < min(first_x + window_width, width); x++)
            sum += LOAD(input + (y * width + x) * channels + channel) *
                   LOAD(weights + ((y - first_y) * window_width + x - first_x) * channels + channel);
    FINISH(sum, at, channel);
}
