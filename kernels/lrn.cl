// Local response normalisation across channels. One item makes one vector.

#define SIZE WINDOW_WIDTH  // in channels
#define REACH ((SIZE / 2 + LANES - 1) / LANES)  // vectors on each side that the window touches

__kernel void lrn(BY_VECTOR, float alpha, float beta, float offset, DESTINATION) {
    FIND_VECTOR;

    Lanes squares[2 * REACH + 1];
    EACH(i, 2 * REACH + 1) {
        const int shift = (i - REACH) * LANES;
        const vec value = (uint)(channel + shift) < (uint)channels ? LOAD(input + at + shift) : (vec)(0.0f);
        squares[i].whole = value * value;
    }
    vec sum = 0.0f;
    EACH(i, SIZE) {
        const int first = REACH * LANES - (SIZE - 1) / 2 + i;
        Lanes shifted;
        EACH(j, LANES) shifted.lanes[j] = squares[(first + j) / LANES].lanes[(first + j) % LANES];
        sum += shifted.whole;
    }

    const vec base = offset + alpha / SIZE * sum;
    // The usual exponent takes two square roots, which cost far less than a power.
    const vec power = beta == 0.75f ? sqrt(base * sqrt(base)) : powr(base, (vec)(beta));
    FINISH(LOAD(input + at) / power, at, channel);
}
