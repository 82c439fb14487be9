// Softmax across channels. One item makes a whole pixel, so the rest of the grid has nothing to do.

__kernel void softmax(BY_VECTOR, DESTINATION) {
    if ((int)get_global_id(0) >= height * width) return;
    TO_PICTURE(input), TO_PICTURE(output), TO_PICTURE(residual);
    const int first = get_global_id(0) * channels;
    input += first;

    Lanes parts = {(vec)(-INFINITY)};
    float most = -INFINITY, sum = 0.0f;
    for (int c = 0; c < channels; c += LANES) parts.whole = fmax(parts.whole, LOAD(input + c));
    EACH(i, LANES) most = fmax(most, parts.lanes[i]);
    parts.whole = 0.0f;
    for (int c = 0; c < channels; c += LANES) parts.whole += exp(LOAD(input + c) - most);
    EACH(i, LANES) sum += parts.lanes[i];
    for (int c = 0; c < channels; c += LANES) FINISH(exp(LOAD(input + c) - most) / sum, first + c, c);
}
