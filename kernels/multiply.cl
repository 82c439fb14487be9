// Either value may have one pixel for all, and the second one channel for all. One item makes one vector.

__kernel void multiply(BY_VECTOR, SECOND_INPUT, DESTINATION) {
    FIND_VECTOR;
    TO_PICTURE(second);
    if (second_height * second_width > 1) second += at / channels * second_channels;
    input += height * width > 1 ? at : channel;
    FINISH(LOAD(input) * (second_channels == 1 ? (vec)(*second) : LOAD(second + channel)), at, channel);
}
