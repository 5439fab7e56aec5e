/* Loop nests to raise, and near misses that must not be taken for them. */

enum { M = 12, N = 20, K = 9 };
#define FOR(i, n) for (int i = 0; i < (n); i++)

void gemm(float alpha, float beta, const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) {
        FOR(j, N) c[i][j] *= beta;
        FOR(k, K) FOR(j, N) c[i][j] += alpha * a[i][k] * b[k][j];
    }
}

void flat_gemm(const float *a, const float *b, float *c) {
    FOR(i, M) FOR(j, N) {
        float sum = 0;
        FOR(k, K) sum += a[i * K + k] * b[j * K + k];
        c[i * N + j] = sum;
    }
}

void sized_gemm(int m, int n, int depth, const double *a, const double *b, double *c) {
    FOR(i, m) FOR(j, n) FOR(k, depth) c[i * n + j] += a[i * depth + k] * b[k * n + j];
}

void tiled_gemm(const float a[M][K], const float b[K][N], float c[M][N]) {
    for (int ii = 0; ii < M; ii += 4)
        for (int jj = 0; jj < N; jj += 5)
            FOR(k, K) for (int i = ii; i < ii + 4; i++) for (int j = jj; j < jj + 5; j++) c[i][j] += a[i][k] * b[k][j];
}

void two_matmuls(const float a[M][K], const float b[K][N], const float c[N][K], float d[M][K]) {
    float t[M][N];
    FOR(i, M) FOR(j, N) {
        t[i][j] = 0;
        FOR(k, K) t[i][j] += a[i][k] * b[k][j];
    }
    FOR(i, M) FOR(j, K) {
        d[i][j] = 0;
        FOR(k, N) d[i][j] += t[i][k] * c[k][j];
    }
}

void two_matvecs(const float a[M][N], const float p[N], const float r[M], float q[M], float s[N]) {
    FOR(j, N) s[j] = 0;
    FOR(i, M) {
        q[i] = 0;
        FOR(j, N) {
            s[j] += r[i] * a[i][j];
            q[i] += a[i][j] * p[j];
        }
    }
}

void normal_equations(const float a[M][N], const float x[N], float y[N]) {
    FOR(i, M) {
        float t = 0;
        FOR(j, N) t += a[i][j] * x[j];
        FOR(j, N) y[j] += a[i][j] * t;
    }
}

void convolution(const float image[M][N][3], const float weights[3][3][3][8], float result[5][9][8]) {
    FOR(y, 5) FOR(x, 9) FOR(o, 8) {
        float sum = 0;
        FOR(dy, 3) FOR(dx, 3) FOR(c, 3) sum += image[2 * y + dy][2 * x + dx][c] * weights[dy][dx][c][o];
        result[y][x][o] = sum > 0 ? sum : 0;
    }
}

void padded_convolution(const float image[M][N], const float weights[5][5], float result[M][N]) {
    FOR(y, M) FOR(x, N) {
        float sum = 0;
        FOR(dy, 5) FOR(dx, 5) {
            int row = y + dy - 2, column = x + dx - 2;
            if (row >= 0 && row < M && column >= 0 && column < N) sum += image[row][column] * weights[dy][dx];
        }
        result[y][x] = sum;
    }
}

void max_pool(const int a[M][N], int b[M / 2][N / 2]) {
    FOR(y, M / 2) FOR(x, N / 2) {
        int best = -1000;
        FOR(dy, 2) FOR(dx, 2) best = a[2 * y + dy][2 * x + dx] > best ? a[2 * y + dy][2 * x + dx] : best;
        b[y][x] = best;
    }
}

void jacobi(float a[M][N], float b[M][N]) {
    FOR(step, 3) {
        for (int i = 1; i < M - 1; i++)
            for (int j = 1; j < N - 1; j++) b[i][j] = 0.25f * (a[i][j - 1] + a[i][j + 1] + a[i - 1][j] + a[i + 1][j]);
        for (int i = 1; i < M - 1; i++)
            for (int j = 1; j < N - 1; j++) a[i][j] = b[i][j];
    }
}

void reductions(const float a[M][N], float sums[N], float maxima[M], float *squares) {
    FOR(i, M) FOR(j, N) sums[j] += a[i][j];
    float total = 0;
    FOR(i, M) {
        float best = a[i][0];
        FOR(j, N) {
            best = a[i][j] > best ? a[i][j] : best;
            total += a[i][j] * a[i][j];
        }
        maxima[i] = best;
    }
    *squares = total;
}

void softmax(const float a[M][N], float b[M][N]) {
    FOR(i, M) {
        float sum = 0;
        FOR(j, N) sum += b[i][j] = __builtin_expf(a[i][j]);
        FOR(j, N) b[i][j] /= sum;
    }
}

void quantized(const unsigned char a[M][K], const signed char b[K][N], int c[M][N]) {
    FOR(i, M) FOR(j, N) FOR(k, K) c[i][j] += a[i][k] * b[k][j];
}

void walking_pointers(const float *a, float *b) {
    for (const float *end = a + M * N; a < end; a += 2) *b++ = a[0] - a[1];
}

void mirror(const int a[M][N], int b[N][M]) {
    for (int i = M - 1; i >= 0; i--) FOR(j, N) b[N - 1 - j][i] = a[i][j] + i * 3 - j;
}

void one_loop_gemm(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(n, M * N * K) c[n / K / N][n / K % N] += a[n / K / N][n % K] * b[n % K][n / K % N];
}

void subtracting(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) FOR(j, N) FOR(k, K) c[i][j] -= a[i][k] * b[k][j];
}

void alternating(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) FOR(j, N) FOR(k, K) c[i][j] = a[i][k] * b[k][j] - c[i][j];
}

void horner(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) FOR(j, N) FOR(k, K) c[i][j] = c[i][j] * a[i][k] + b[k][j];
}

void overwriting(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) FOR(j, N) FOR(k, K) c[i][j] = a[i][k] * b[k][j];
}

void carried(const float a[M][K], const float b[K][N], float c[M][N]) {
    for (int i = 1; i < M; i++) FOR(j, N) FOR(k, K) c[i][j] += a[i][k] * b[k][j] + 0.1f * c[i - 1][j];
}

void never_reset(const float a[M][K], const float b[K][N], float c[M][N]) {
    float sum = 0;
    FOR(i, M) FOR(j, N) {
        FOR(k, K) sum += a[i][k] * b[k][j];
        c[i][j] = sum;
    }
}

void triangular(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, M) FOR(j, i + 1) FOR(k, K) c[i][j] += a[i][k] * b[k][j];
}

void triangular_sum(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(i, K) FOR(j, N) FOR(k, i + 1) c[i][j] += a[i][k] * b[k][j];
}

void one_exception(const float a[M][K], const float b[K][N], float c[M][N]) {
    FOR(n, M * N * K) c[n / K / N][n / K % N] += a[n / K / N][n % K] * b[n == 1234 ? 0 : n % K][n / K % N];
}

void seidel(float a[M][N]) {
    for (int i = 1; i < M - 1; i++)
        for (int j = 1; j < N - 1; j++) a[i][j] = 0.25f * (a[i][j - 1] + a[i][j + 1] + a[i - 1][j] + a[i + 1][j]);
}

void transpose_in_place(float a[N][N]) { FOR(i, N) FOR(j, N) a[i][j] = a[j][i]; }

void prefix_sums(int a[N]) {
    for (int i = 1; i < N; i++) a[i] += a[i - 1];
}

void guarded_division(const int a[N], const int b[N], int c[N]) {
    FOR(i, N) if (b[i] != 0) c[i] = a[i] / b[i];
}

void histogram(const unsigned char a[M][K], int counts[16]) { FOR(i, M) FOR(k, K) counts[a[i][k] >> 4]++; }

void insertion_sort(int a[N]) {
    for (int i = 1; i < N; i++) {
        int value = a[i], j = i;
        for (; j > 0 && a[j - 1] > value; j--) a[j] = a[j - 1];
        a[j] = value;
    }
}

void early_exits(const int a[M][N], int b[M]) {
    FOR(i, M) {
        FOR(j, N) switch (a[i][j] & 15) {
            case 0: goto next;
            case 1: b[i] += j; break;
            case 2: if (i > 8) return;
            case 3: b[i] ^= a[i][j]; continue;
            default: b[i]++;
        }
        b[i] = -b[i];
    next:;
    }
}

void ping_pong(float *a, float *b) {
    FOR(step, 101) {
        FOR(i, N) b[i] = 0.5f * (a[i] + a[(i + 1) % N]) + 1;
        float *other = a;
        a = b, b = other;
    }
}
