// Orientation the uploaded bytes or floats, in any layout, into a value. One item makes one cell of it.
// With a block above 1, each square of the padded image becomes the channels (row, column, channel) of a cell.

__kernel void gather(GRID, __global const float4* exposures, INPUT upload, int is_bytes, int height, int width,
                     int channels, int row_step, int column_step, int channel_step, int block, int top, int left,
                     int out_width, OUTPUT output) {
    const int cell = get_global_id(0);
    if (cell >= items) return;
    TO_PICTURE(upload), TO_PICTURE(output);
    const float4 exposure = exposures[get_global_id(1)];
    __global const uchar* bytes = (__global const uchar*)upload;
    const int first_y = cell / out_width * block - top, first_x = cell % out_width * block - left;
    output += cell * block * block * channels;

    for (int y = first_y; y < first_y + block; y++) {
        for (int x = first_x; x < first_x + block; x++, output += channels) {
            const int at = y * row_step + x * column_step;
            if (y < 0 || y >= height || x < 0 || x >= width) {
                for (int c = 0; c < channels; c++) output[c] = 0.0f;
            } else if (is_bytes) {  // RGB; `exposure` holds the three means and the gain
                output[0] = (bytes[at] - exposure.x) * exposure.w;
                output[1] = (bytes[at + channel_step] - exposure.y) * exposure.w;
                output[2] = (bytes[at + 2 * channel_step] - exposure.z) * exposure.w;
            } else {
                for (int c = 0; c < channels; c++) output[c] = upload[at + c * channel_step];
            }
        }
    }
}
