/* What ImageMagick's two Resize kernels call and do not define: a box, or a tent scaled by a coefficient. */
float applyResizeFilter(float x, int type, const global float *coefficients) {
    float distance = x < 0 ? -x : x;
    return type == 0 ? 1 : distance < 1 ? (1 - distance) * coefficients[0] : 0;
}
