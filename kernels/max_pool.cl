// Max pooling. One item makes one vector.

__kernel void max_pool(BY_VECTOR, DESTINATION) {
    FIND_VECTOR;
    const int first_y = at / channels / out_width * down - top, first_x = at / channels % out_width * across - left;

    vec most = -INFINITY;
    for (int y = max(first_y, 0); y < min(first_y + window_height, height); y++) {
        for (int x = max(first_x, 0); x < min(first_x + window_width, width); x++) {
            const vec value = LOAD(input + (y * width + x) * channels + channel);
            most = value > most ? value : most;
        }
    }
    FINISH(most, at, channel);
}
