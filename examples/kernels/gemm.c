/* clang -O1 -S -emit-llvm gemm.c && ropt bench gemm.ll --shape 'f32[1024,1024]' (three times) */

enum { N = 1024 };

void gemm(const float a[N][N], const float b[N][N], float c[N][N]) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            float sum = 0;
            for (int k = 0; k < N; k++) sum += a[i][k] * b[k][j];
            c[i][j] = sum;
        }
}
