// The channels of one value, and then those of another. One item makes one vector, which lies within one of them.

__kernel void concat(BY_VECTOR, SECOND_INPUT, DESTINATION) {
    FIND_VECTOR_AMONG(channels + second_channels);
    TO_PICTURE(second);
    const int pixel = at / (channels + second_channels);
    const vec taken = channel < channels ? LOAD(input + pixel * channels + channel)
                                         : LOAD(second + pixel * second_channels + channel - channels);
    FINISH(taken, at, channel);
}
