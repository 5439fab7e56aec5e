/* Control flow and accesses that are hard to run in the lanes of a vector. */

kernel void tree_sum(const global int *a, global int *sums, local int *part) {
    int own = get_local_id(0);
    part[own] = a[get_global_id(0)];
    for (int half_ = 64; half_ > 0; half_ /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < half_ && own + half_ < get_local_size(0)) part[own] += part[own + half_];
    }
    if (own == 0) sums[get_group_id(0)] = part[0];
}

kernel void tiled_matmul(const global float *a, const global float *b, global float *c, int depth) {
    local float left[8][8], right[8][8];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < depth; k += 8) {
        left[y][x] = a[row * depth + k + x];
        right[y][x] = b[(k + y) * get_global_size(0) + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < 8; i++) sum += left[y][i] * right[i][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * get_global_size(0) + column] = sum;
}

/* Each work-item leaves the loops at its own time, and by its own exit. */
kernel void collatz(const global int *a, global int *steps) {
    int i = get_global_id(0), count = 0;
    for (int round = 0; round < (a[i] & 3); round++)
        for (uint n = a[i] + round + 101; n != 1; count++) {
            if (n == 53) return;
            if (n % 1000 == 16) break;
            n = n & 1 ? 3 * n + 1 : n / 2;
        }
    steps[i] = count;
}

kernel void guarded_division(const global int *a, global int *b) {
    int i = get_global_id(0);
    if (a[i] % 4 != 0) b[i] = 1000 / (a[i] % 4) + b[i] % a[i];
}

kernel void private_sort(const global int *a, global int *medians) {
    int i = get_global_id(0), window[7];
    for (int n = 0; n < 7; n++) {
        int value = a[(i + n) % get_global_size(0)], at = n;
        for (; at > 0 && window[at - 1] > value; at--) window[at] = window[at - 1];
        window[at] = value;
    }
    medians[i] = window[3];
}

kernel void strides(const global int *a, global int *b) {
    int i = get_global_id(0), count = get_global_size(0);
    if (i < count / 3) b[3 * i + 1] = a[2 * i] - a[count - 1 - i] + a[(char)(i * 5) & 63];
    if (i > 4 && i % 3 != 0 && i < count / 3) b[3 * i] = a[i - 5] + a[3 * i + 2];
}

kernel void either_array(global int *a, global int *b) {
    int i = get_global_id(0);
    global int *chosen = a[i] > b[i] ? a : b;
    chosen[i] += i;
}

typedef struct {
    float weight;
    int count;
} Bin;

kernel void structs(global Bin *bins) {
    Bin bin = bins[get_global_id(0)];
    bins[get_global_id(0)] = (Bin){bin.count, bin.count * 2};
}

kernel void bytes(const global uchar4 *a, global uchar4 *b) {
    int i = get_global_id(0);
    b[i] = a[i].wzyx + (uchar4)(1, 2, 3, 4) + as_uchar4(as_uint(a[i]) >> 9);
}

kernel void places(global int *a) {
    size_t i = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
    for (int dim = 0; dim < 3; dim++)
        a[i] = a[i] * 7 + get_local_id(dim) + 5 * get_group_id(dim) + get_num_groups(dim) * get_local_size(dim);
}
