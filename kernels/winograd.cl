// The two transforms of Winograd's convolution; conv.cl does the products between them. A patch of POINTS by POINTS
// inputs gives TILE by TILE outputs. The host defines both sizes, and the matrices BT and AT as lists of numbers.
//
// One item transforms one vector of channels of one patch. Transformed values are in the order
// (point, group, patch, channel), with `plane` floats from one group to the next.

// The loops unroll, so each factor is known when compiling and the zeros cost nothing.
#define COMBINE(result, matrix, row, term)                                              \
    vec result = -0.0f;                                                                 \
    EACH(k, POINTS) if (matrix[row * POINTS + k] != 0.0f) result += matrix[row * POINTS + k] * term;

__constant float input_matrix[POINTS * POINTS] = {BT};
__constant float output_matrix[TILE * POINTS] = {AT};

__kernel void winograd_input(GRID, INPUT input, int height, int width, int channels, int top, int left,
                             int patches_across, int groups, int plane, OUTPUT output) {
    const int item = get_global_id(0);
    if (item >= items) return;
    TO_PICTURE(input), TO_PICTURE(output);
    const int channel = item * LANES % channels, patch = item * LANES / channels, in_group = channels / groups;
    const int first_y = patch / patches_across * TILE - top, first_x = patch % patches_across * TILE - left;
    output += channel / in_group * plane + patch * in_group + channel % in_group;

    vec halfway[POINTS][POINTS];
    EACH(i, POINTS) {
        vec row[POINTS];
        EACH(j, POINTS) {
            const int y = first_y + i, x = first_x + j;
            const bool inside = (uint)y < (uint)height && (uint)x < (uint)width;
            row[j] = inside ? LOAD(input + (y * width + x) * channels + channel) : (vec)(0.0f);
        }
        EACH(j, POINTS) {
            COMBINE(sum, input_matrix, j, row[k])
            halfway[i][j] = sum;
        }
    }
    EACH(j, POINTS) EACH(i, POINTS) {
        COMBINE(sum, input_matrix, i, halfway[k][j])
        STORE(output + (i * POINTS + j) * groups * plane, sum);
    }
}

__kernel void winograd_output(GRID, INPUT input, int height, int width, int channels, int patches_across,
                              int groups, int plane, DESTINATION) {
    const int item = get_global_id(0);
    if (item >= items) return;
    TO_PICTURE(input), TO_PICTURE(output), TO_PICTURE(residual);
    const int channel = item * LANES % channels, patch = item * LANES / channels, in_group = channels / groups;
    const int first_y = patch / patches_across * TILE, first_x = patch % patches_across * TILE;
    input += channel / in_group * plane + patch * in_group + channel % in_group;

    vec halfway[POINTS][TILE];
    EACH(i, POINTS) {
        vec row[POINTS];
        EACH(j, POINTS) row[j] = LOAD(input + (i * POINTS + j) * groups * plane);
        EACH(j, TILE) {
            COMBINE(sum, output_matrix, j, row[k])
            halfway[i][j] = sum;
        }
    }
    EACH(i, TILE) EACH(j, TILE) {
        COMBINE(sum, output_matrix, i, halfway[k][j])
        const int y = first_y + i, x = first_x + j;
        if (y < height && x < width) FINISH(sum, (y * width + x) * channels + channel, channel);
    }
}
