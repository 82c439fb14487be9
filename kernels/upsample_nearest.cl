// Repeats each cell. One item makes one vector.
// With a factor of 1 only the finish is left, which serves for an Add, activation or rounding that stands alone.

__kernel void upsample_nearest(BY_VECTOR, DESTINATION) {
    FIND_VECTOR;
    const int y = at / channels / out_width / down, x = at / channels % out_width / across;
    FINISH(LOAD(input + (y * width + x) * channels + channel), at, channel);
}
