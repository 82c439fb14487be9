// Average pooling. One item makes one vector. Cells count as far beyond each edge as the four constants say.

__kernel void average_pool(BY_VECTOR, float above, float before, float below, float after, DESTINATION) {
    FIND_VECTOR;
    const int first_y = at / channels / out_width * down - top, first_x = at / channels % out_width * across - left;

    vec sum = 0.0f;
    for (int y = max(first_y, 0); y < min(first_y + window_height, height); y++)
        for (int x = max(first_x, 0); x < min(first_x + window_width, width); x++)
            sum += LOAD(input + (y * width + x) * channels + channel);
    const int rows = min(first_y + window_height, height + (int)below) - max(first_y, -(int)above);
    const int columns = min(first_x + window_width, width + (int)after) - max(first_x, -(int)before);
    FINISH(sum / (float)(rows * columns), at, channel);
}
