/* Image filters in OpenCL C. Beyond its edges, an image repeats them. */

/* Blurs the rows of an RGBA image. `row` holds a work-group's pixels and their neighbours. */
kernel void blur_rows(const global float4 *image, global float4 *result, constant float *weights, int taps, int width,
                      local float4 *row) {
    int x = get_global_id(0), y = get_global_id(1), own = get_local_id(0), size = get_local_size(0);
    for (int i = own; i < size + taps - 1; i += size)
        row[i] = image[y * width + clamp(x - own + i - taps / 2, 0, width - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 sum = 0;
    for (int tap = 0; tap < taps; tap++) sum += weights[tap] * row[own + tap];
    result[y * width + x] = sum;
}

/* Blurs the columns of an RGBA image. */
kernel void blur_columns(const global float4 *image, global float4 *result, constant float *weights, int taps, int width,
                         int height) {
    int x = get_global_id(0), y = get_global_id(1);
    float4 sum = 0;
    for (int tap = 0; tap < taps; tap++) sum += weights[tap] * image[clamp(y + tap - taps / 2, 0, height - 1) * width + x];
    result[y * width + x] = sum;
}

/* Convolves an image with a square of weights. */
#define CONVOLVE(name, Pixel)                                                                                      \
    kernel void name(const global Pixel *image, global Pixel *result, constant float *weights, int taps, int width, \
                     int height) {                                                                                 \
        int x = get_global_id(0), y = get_global_id(1);                                                            \
        Pixel sum = 0;                                                                                             \
        for (int dy = 0; dy < taps; dy++)                                                                          \
            for (int dx = 0; dx < taps; dx++) {                                                                    \
                int row = clamp(y + dy - taps / 2, 0, height - 1), column = clamp(x + dx - taps / 2, 0, width - 1); \
                sum += weights[dy * taps + dx] * image[row * width + column];                                      \
            }                                                                                                      \
        result[y * width + x] = sum;                                                                               \
    }

CONVOLVE(convolve_grey, float)
CONVOLVE(convolve_rgba, float4)
