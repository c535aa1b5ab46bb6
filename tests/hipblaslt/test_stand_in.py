"""The rig's own arithmetic, on which every other check here rests."""

from random import Random

import numpy as np
import pytest

from tests.hipblaslt.common import small

SIDE = 8
SIZE = SIDE * SIDE


@pytest.mark.parametrize("seed", range(4))
def test_computing_late_gives_what_computing_at_once_would(library, seed):
    """Random GEMMs, copies, fills and frees on overlapping memory, against NumPy doing each at once."""
    runtime, rng = library.runtime, Random(seed)
    mirrors = {runtime.allocate(8 * 3 * SIZE): np.zeros(3 * SIZE) for _ in range(5)}
    kernels = {
        (beta, ld): library.plan(small(m=SIDE, n=SIDE, k=SIDE, dtype="f64", beta=beta, ldd=ld)).default(0)
        for beta in (0, 0.5)
        for ld in (SIDE, 2 * SIDE)
    }

    def place(block, ld=SIDE):
        start = rng.choice([0, 4, SIZE])
        return block + 8 * start, mirrors[block][start : start + SIDE * ld].reshape(SIDE, ld)[:, :SIDE]

    def multiply():
        (beta, ld), kernel = rng.choice(list(kernels.items()))
        blocks = rng.sample(list(mirrors), 4)
        (a, a_values), (b, b_values), (d, d_values) = place(blocks[0]), place(blocks[1]), place(blocks[2], ld)
        c, c_values = place(blocks[3], ld) if beta and rng.random() < 0.5 else (d, d_values)
        kernel.launch(a, b, c, d, 0, 0, 0)
        d_values[...] = (a_values @ b_values).T + beta * c_values

    def stretch(size):
        block, start = rng.choice(list(mirrors)), rng.randint(0, 3 * SIZE - size)
        return block + 8 * start, mirrors[block][start : start + size]

    for _ in range(1500):
        step = rng.choice([*["multiply"] * 6, "upload", "upload", "fill", "copy", "read", "free"])
        address, values = stretch(rng.choice([5, SIZE, 3 * SIZE]))
        if step == "multiply":
            multiply()
        elif step == "upload":
            values[...] = [rng.uniform(-0.3, 0.3) for _ in values]
            fresh = values.copy()
            runtime.copy(address, fresh.ctypes.data, fresh.nbytes, 0)
        elif step == "fill":
            values[...] = 0
            runtime.fill(address, 0, values.nbytes, 0)
        elif step == "copy":
            source, source_values = stretch(len(values))
            values[...] = source_values.copy()
            runtime.copy(address, source, values.nbytes, 0)
        elif step == "free":
            runtime.free(block := rng.choice(list(mirrors)))
            del mirrors[block]
            mirrors[runtime.allocate(8 * 3 * SIZE)] = np.zeros(3 * SIZE)
        else:
            seen = np.empty_like(values)
            runtime.copy(seen.ctypes.data, address, seen.nbytes, 0)
            np.testing.assert_allclose(seen, values, rtol=1e-9, atol=1e-300)


def test_host_arrays_are_computed_at_once(library):
    problem = small(m=300, n=270, k=530, dtype="f32", alpha=2)
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((300, 530), np.float32), rng.standard_normal((530, 270), np.float32)
    d = np.zeros((270, 300), np.float32)
    library.plan(problem).default(0).launch(*(array.ctypes.data for array in (a, b, d, d)), 0, 0, 0)
    np.testing.assert_allclose(d, 2 * (a @ b).T, atol=1e-3)
