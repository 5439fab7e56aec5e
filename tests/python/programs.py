"""Ordinary JAX programs. Each is registered with the shapes of its arguments."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
from jax import lax, nn, random

PROGRAMS = {}


def program(signature):
    """`f32[2,3]` is normal noise, and `s32[4]<10` whole numbers below 10."""

    def register(function):
        PROGRAMS[function.__name__] = (function, signature)
        return function

    return register


def key(seed):
    return random.PRNGKey(seed)


def conv(x, w, stride=1, **options):
    return lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[:, None], 1).mean()


def causal_attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), v)


@program("f32[33,20] f32[20,47] f32[47,10] s32[33]<10")
def mlp_gradient(x, w1, w2, labels):
    return jax.value_and_grad(lambda w: cross_entropy(nn.gelu(x @ w[0]) @ w[1], labels))((w1, w2))


@program("f32[2,14,14,3] f32[3,3,3,8] f32[3,3,8,5]")
def cnn_gradient(x, w1, w2):
    def loss(x, w1, w2):
        pooled = lax.reduce_window(nn.relu(conv(x, w1)), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return (conv(pooled, w2, 2) ** 2).mean()

    return jax.grad(loss, (0, 1, 2))(x, w1, w2)


@program("f32[2,9,9,6] f32[3,3,2,12]")
def grouped_dilated_conv_gradient(x, w):
    return jax.grad(lambda x, w: jnp.sin(conv(x, w, feature_group_count=3, rhs_dilation=(2, 1))).sum(), (0, 1))(x, w)


@program("f32[1,5,6,4] f32[4,4,4,3]")
def transposed_conv(x, w):
    return lax.conv_transpose(x, w, (2, 2), "SAME")


@program("f32[3,10,10,2]")
def average_pool_gradient(x):
    return jax.grad(lambda x: jnp.tanh(lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")).sum())(x)


@program("f32[2,17,3,8] f32[2,17,3,8] f32[2,17,3,8]")
def attention_gradient(q, k, v):
    return jax.grad(lambda *inputs: (causal_attention(*inputs) ** 2).sum(), (0, 1, 2))(q, k, v)


@program("f32[2,16,4,8] f32[2,16,2,8] f32[2,16,2,8]")
def grouped_query_attention(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


@program("f32[7,65] f32[65]")
def layer_norm_gradient(x, gain):
    return jax.grad(lambda x, gain: jnp.cos(layer_norm(x) * gain).sum(), (0, 1))(x, gain)


@program("f32[8,5,5,7]")
def batch_norm(x):
    mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    return (x - mean) / jnp.sqrt(variance + 1e-3), mean, variance


@program("f32[19,24] f32[24,40] f32[24,40] f32[40,24]")
def gated_feed_forward(x, gate, up, down):
    x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    return (nn.silu(x @ gate) * (x @ up)) @ down


@program("f32[12,4,16]")
def rotary_embedding(x):
    angles = jnp.arange(12)[:, None, None] * 100.0 ** (-jnp.arange(8) / 8)
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * jnp.cos(angles) - b * jnp.sin(angles), a * jnp.sin(angles) + b * jnp.cos(angles)], -1)


@program("f32[50,12] s32[4,9]<50")
def embedding_gradient(table, tokens):
    return jax.grad(lambda table: jnp.tanh(table[tokens]).sum())(table)


@program("f32[6,10] f32[4,10,10]")
def checkpointed_layers(x, weights):
    layer = jax.checkpoint(lambda x, w: jnp.tanh(x @ w / 3))
    return jax.grad(lambda weights: layer(layer(layer(x, weights[0]), weights[1]), weights[3]).sum())(weights)


@program("f32[6,10] f32[5,10,10]")
def checkpointed_scan(x, weights):
    layer = jax.checkpoint(lambda x, w: (x + jnp.tanh(x @ w / 3), None))
    return jax.grad(lambda weights: lax.scan(layer, x, weights)[0].sum())(weights)


@program("f32[9,3,5] f32[13,32]")
def lstm_gradient(xs, w):
    def run(w):
        def step(state, x):
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], 1) @ w / 3, 4, 1)
            cell = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
            return (nn.sigmoid(o) * jnp.tanh(cell), cell), cell

        return lax.scan(step, (jnp.zeros((3, 8)),) * 2, xs)[1].sum()

    return jax.value_and_grad(run)(w)


@program("f32[20,7]")
def reversed_scan(rewards):
    return lax.scan(lambda total, reward: (0.9 * total + reward,) * 2, jnp.zeros(7), rewards, reverse=True)


@program("f32[5,6,4]")
def nested_scans(x):
    def row(carry, xs):
        return lax.scan(lambda c, x: (jnp.sin(c + x), c), carry, xs)

    return lax.scan(row, jnp.ones(4), x)


@program("f32[37,3] f32[37,3]")
def associative_scan(a, b):
    return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (nn.sigmoid(a), b))


@program("f32[4,45]")
def cumulative(x):
    return jnp.cumsum(x, 1), lax.cummax(x, 1), jnp.cumprod(1 + x / 10, 0), lax.cumlogsumexp(x, 1, reverse=True)


@program("f32[11,4] f32[4,4]")
def viterbi(emissions, transitions):
    def forward(best, emission):
        scores = best[:, None] + transitions
        return scores.max(0) + emission, scores.argmax(0)

    best, parents = lax.scan(forward, emissions[0], emissions[1:])
    return lax.scan(lambda state, parent: (parent[state], state), best.argmax(), parents, reverse=True)


@program("f32[9] f32[]")
def conditional_gradient(x, flag):
    def choose(x, flag):
        return lax.cond(flag > 0, lambda: jnp.sin(x).sum(), lambda: (x**3).sum())

    return jax.grad(choose)(x, flag), jax.grad(choose)(x, -flag)


@program("f32[8,5]")
def vmapped_conditional(x):
    return jax.vmap(lambda row: lax.cond(row.sum() > 0, jnp.exp, jnp.negative, row))(x)


@program("f32[6] s32[7]<5")
def switch_in_scan(x, choices):
    return lax.scan(
        lambda x, choice: (lax.switch(choice, [jnp.sin, jnp.flip, lambda x: x, jnp.sort], x), x), x, choices
    )


@program("s32[16]<1000")
def collatz(starts):
    def step(state):
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return jax.vmap(lambda n: lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1])(starts)


@program("s32[]<30")
def fibonacci(n):
    return lax.fori_loop(0, n + 5, lambda _, pair: (pair[1], pair[0] + pair[1]), (jnp.arange(3), jnp.ones(3, int)))


@program("f32[12,12] f32[12]")
def conjugate_gradients(a, b):
    return jsp.sparse.linalg.cg(a @ a.T / 12 + 2 * jnp.eye(12), b, maxiter=30, tol=1e-7)[0]


@program("f32[24,31]")
def heat_equation(u):
    def step(_, u):
        return u.at[1:-1, 1:-1].set((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4)

    return lax.fori_loop(0, 10, step, u)


@program("s32[20,33]<2")
def game_of_life(cells):
    def step(cells, _):
        around = sum(jnp.roll(cells, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)) - cells
        return ((around == 3) | (cells == 1) & (around == 2)).astype(int), cells.sum()

    return lax.scan(step, cells, length=6)


@program("f32[60,3] f32[5,3]")
def k_means(points, centres):
    def step(_, centres):
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        return jax.ops.segment_sum(points, nearest, 5) / jnp.maximum(jnp.bincount(nearest, length=5), 1)[:, None]

    return lax.fori_loop(0, 4, step, centres)


@program("f32[17,3]")
def n_body_forces(positions):
    return jax.grad(lambda x: lax.rsqrt(((x[:, None] - x) ** 2).sum(-1) + 0.1).sum())(positions)


@program("f32[6,5] f32[5,3]")
def per_example_gradients(xs, w):
    return jax.vmap(jax.grad(lambda w, x: nn.softplus(x @ w).sum()), (None, 0))(w, xs)


@program("f32[7]")
def hessian(x):
    return jax.hessian(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())(x)


@program("f32[5] f32[5,4]")
def jacobians(x, w):
    return [jacobian(lambda x: nn.softmax(x @ w))(x) for jacobian in (jax.jacfwd, jax.jacrev)]


@program("f32[40] f32[40] f32[40] s32[]<9")
def adam_step(w, gradient, moment, step):
    m, v = 0.9 * moment + 0.1 * gradient, 0.999 * moment**2 + 0.001 * gradient**2
    return w - 1e-2 * (m / (1 - 0.9 ** (step + 1))) / (jnp.sqrt(v / (1 - 0.99 ** (step + 1))) + 1e-8), m, v


@program("f32[3,4,5] f32[5,6,2] f32[6,4]")
def einsum_of_three(a, b, c):
    return jnp.einsum("ijk,klm,lj->mi", a, b, c)


@program("f32[4,6,6] f32[6]")
def einsum_diagonals(a, v):
    return jnp.einsum("bii->b", a), jnp.einsum("bii,i->ib", a, v), jnp.einsum("i,j->ij", v, v), jnp.kron(a[0], a[1])


@program("f32[5,37]")
def argsort(x):
    order = jnp.argsort(-x, 1)
    return order, jnp.take_along_axis(x, order[:, :4], 1), jnp.argsort(order, 1)


@program("s32[70]<4 s32[70]<3")
def stable_lexical_sort(a, b):
    return jnp.lexsort((a, b)), jnp.argsort(a, descending=True)


@program("f32[6,21]")
def sort_gradient(x):
    return jax.grad(lambda x: (jnp.sort(x, 0) * jnp.arange(6.0)[:, None]).sum())(x)


@program("f32[4,51]")
def quantiles(x):
    return jnp.median(x, 1), jnp.percentile(x, jnp.array([10.0, 75.0]), 0)


@program("f32[13,8] f32[8,6] f32[6,8,8]")
def mixture_of_experts(x, router, experts):
    weights, chosen = lax.top_k(x @ router, 2)
    return jnp.einsum("tk,td,tkde->te", nn.softmax(weights), x, experts[chosen]), chosen


@program("s32[40]<12")
def unique_and_nonzero(x):
    return jnp.unique(x, size=14, fill_value=-1, return_counts=True), jnp.nonzero(x > 8, size=10)


@program("f32[200] f32[9]")
def histogram_and_interpolation(x, table):
    edges = jnp.arange(9.0) / 2 - 2
    return jnp.histogram(x, edges)[0], jnp.searchsorted(edges, x), jnp.interp(x, edges, table)


@program("f32[9,7] s32[5]<12 s32[5]<7")
def indexed_updates(x, rows, columns):
    return (
        x.at[rows, columns].add(1.0),
        x.at[rows].max(0.5),
        x.at[rows].get(mode="fill", fill_value=-7.0),
        x[::-2, 1::3],
    )


@program("f32[4,10,3] s32[4]<12 f32[4,2,3]")
def batched_cache_update(cache, positions, entries):
    updated = jax.vmap(lambda cache, at, entry: lax.dynamic_update_slice(cache, entry, (at, 0)))(
        cache, positions, entries
    )
    return updated, jax.vmap(lambda cache, at: lax.dynamic_slice_in_dim(cache, at - 3, 4))(updated, positions)


@program("f32[6,9]")
def padding_modes(x):
    return [jnp.pad(x, ((1, 2), (3, 0)), mode) for mode in ("edge", "reflect", "wrap", "mean")]


@program("f32[11,13,3]")
def image_resize(image):
    return [jax.image.resize(image, (17, 6, 3), method) for method in ("nearest", "bilinear", "cubic")]


@program("f32[15,15] f32[2,30]")
def sample_coordinates(image, points):
    return jsp.ndimage.map_coordinates(image, list(7 + 4 * points), order=1, mode="nearest")


@program("f32[50] f32[7] f32[12,14]")
def signal_filters(x, taps, image):
    return (
        jnp.convolve(x, taps),
        jnp.diff(x, 2),
        jsp.signal.correlate2d(image, image[:3, :4], "same"),
        jnp.polyval(taps, x / 3),
    )


@program("f32[64]")
def special_functions(x):
    positive = jnp.abs(x) + 0.5
    special = jsp.special
    return (
        special.erf(x),
        special.erfinv(jnp.tanh(x) * 0.9),
        special.gammaln(positive),
        special.digamma(positive),
        special.i0(x),
    )


@program("f32[5,30]")
def activations(x):
    return [
        f(4 * x)
        for f in (nn.elu, nn.selu, nn.mish, nn.hard_swish, nn.log_sigmoid, nn.glu, nn.logsumexp, nn.standardize)
    ]


@program("f32[8,20]")
def statistics_with_nan(x):
    x = jnp.where(x > 1, jnp.nan, x)
    return jnp.nanmean(x, 0), jnp.nanargmax(x, 1), x.max(1), jnp.isnan(x).any(0), jnp.corrcoef(jnp.nan_to_num(x))


@program("f32[9,32] f32[32,11]")
def quantised_matmul(x, w):
    x8, w8 = (jnp.clip(jnp.round(32 * a), -128, 127).astype(jnp.int8) for a in (x, w))
    return jnp.matmul(x8, w8, preferred_element_type=jnp.int32) / 1024


@program("f32[9,32] f32[32,11]")
def mixed_precision(x, w):
    return [
        jnp.matmul(x.astype(t), w.astype(t), preferred_element_type=jnp.float32) for t in (jnp.bfloat16, jnp.float16)
    ]


@program("s32[64]<1000000 s32[64]<9")
def integer_arithmetic(a, b):
    a = a - 500000
    return (
        a // (b + 1),
        a % (b - 9),
        jnp.gcd(a, b),
        a**2,
        lax.population_count(a),
        jnp.packbits(b > 4),
        a.view(jnp.uint8),
    )


@program("s32[]<100")
def random_bits_and_integers(seed):
    keys = random.split(random.fold_in(key(seed), 7), 3)
    return random.bits(keys[0], (5, 7)), random.randint(keys[1], (33,), -5, 90), random.permutation(keys[2], 40)


@program("s32[]<100")
def random_floats(seed):
    shape = (6, 11)
    draws = [draw(key(seed), shape) for draw in (random.uniform, random.normal, random.exponential, random.gumbel)]
    return draws, random.truncated_normal(key(seed), -1.0, 2.0, shape)


@program("s32[]<100 f32[6,20]")
def dropout_and_sampling(seed, x):
    return jnp.where(random.bernoulli(key(seed), 0.8, x.shape), x / 0.8, 0), random.categorical(key(seed), x)


@program("s32[]<100")
def rejection_samplers(seed):
    return random.gamma(key(seed), 2.5, (8,)), random.poisson(key(seed), 3.0, (8,))


@program("s32[]<100")
def metropolis_chains(seed):
    def step(x, key):
        move, accept = random.split(key)
        proposal = x + random.normal(move)
        return (jnp.where(jnp.log(random.uniform(accept)) < (x * x - proposal * proposal) / 2, proposal, x),) * 2

    return jax.vmap(lambda key: lax.scan(step, 0.0, random.split(key, 12))[1])(random.split(key(seed), 4))


@program("f32[7]")
def unrolled_updates(x):
    rows = jnp.zeros((80, 7))
    for row in range(1, 40):
        rows = lax.dynamic_update_slice(rows, x[None] * row, (2 * row, 0))
        rows = rows.at[2 * row + 1].set(rows[2 * row - 1] + x)
    return rows


@program("f32[7,33]")
def exact_gelu(x):
    return nn.gelu(3 * x, approximate=False), jsp.special.erf(x), jsp.special.ndtr(x)


@program("f32[6] f32[40]")
def polynomials_and_logarithms(coefficients, x):
    return jnp.polyval(coefficients, x), jnp.log2(jnp.abs(x)), jnp.exp2(x), jnp.arctan(x)


@program("f32[5,24]")
def sorting_with_nan_and_zeros(x):
    x = jnp.select([x > 1, x < -1.2, abs(x) < 0.3], [jnp.nan, -jnp.nan, 0 * x], x)
    return jnp.sort(x), jnp.argsort(x), jnp.sort(x, 0, descending=True), jnp.searchsorted(jnp.sort(x[0]), x[1])
