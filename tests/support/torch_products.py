"""One call of each form in which PyTorch multiplies matrices, for the CPU's tests and the GPU's."""


def float_products(torch, device, dtype):
    """Functions by name. Each runs one product, and gives the same result each time."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(shape, generator=generator).to(device, dtype)

    def out(*shape):
        return torch.full(shape, torch.nan, device=device, dtype=dtype)

    a, b, bias, c = random(24, 32), random(32, 40), random(40), random(24, 40)
    left, right, batch_c = random(3, 24, 32), random(3, 32, 40), random(3, 24, 40)
    weight, wide, shifted = random(40, 32), random(24, 64), random(24 * 32 + 1)[1:].view(24, 32)
    return {
        "mm": lambda: a @ b,
        "mm of a transposed weight": lambda: a @ weight.T,
        "mm of transposes": lambda: b.T @ a.T,
        "mm of one row": lambda: a[:1] @ b,
        "mm with padded rows": lambda: wide[:, :32] @ b,
        "mm with gaps": lambda: wide[:, ::2] @ b,
        "mm of a repeated row": lambda: a[:1].expand(24, 32) @ b,
        "mm off alignment": lambda: shifted @ b,
        "mm.out": lambda: torch.mm(a, b, out=out(24, 40)),
        "mm.out with padded rows": lambda: torch.mm(a, b, out=out(24, 48)[:, :40]),
        "linear": lambda: torch.nn.functional.linear(left, weight, bias),
        "addmm with a bias": lambda: torch.addmm(bias, a, b),
        "addmm with a bias and alpha": lambda: torch.addmm(bias[None], a, b, alpha=0.5),
        "addmm with an expanded bias": lambda: torch.addmm(bias.expand(24, 40), a, b),
        "addmm with a scaled bias": lambda: torch.addmm(bias, a, b, beta=2),
        "addmm with a column": lambda: torch.addmm(c[:, :1], a, b),
        "addmm with one number": lambda: torch.addmm(c[0, 0], a, b),
        "addmm with a matrix": lambda: torch.addmm(c, a, b, alpha=2, beta=3),
        "addmm with other scalars": lambda: torch.addmm(c, a, b, alpha=-1, beta=0.5),
        "addmm that ignores NaN": lambda: torch.addmm(out(24, 40), a, b, beta=0),
        "addmm.out": lambda: torch.addmm(bias, a, b, out=out(24, 40)),
        "addmm.out with a matrix": lambda: torch.addmm(c, a, b, out=out(24, 40)),
        "addmm_": lambda: c.clone().addmm_(a, b, beta=0.5),
        "addmm_ of one row": lambda: c[:1].clone().addmm_(a[:1], b),
        "addmm with relu": lambda: torch._addmm_activation(bias, a, b),
        "bmm": lambda: left @ right,
        "bmm of a shared weight": lambda: torch.bmm(left, b.expand(3, 32, 40)),
        "bmm.out": lambda: torch.bmm(left, right, out=out(3, 24, 40)),
        "einsum": lambda: torch.einsum("bik,bjk->bij", left, left),
        "baddbmm": lambda: torch.baddbmm(batch_c, left, right, alpha=2),
        "baddbmm with a bias": lambda: torch.baddbmm(bias, left, right),
        "baddbmm.out": lambda: torch.baddbmm(batch_c, left, right, beta=0, out=out(3, 24, 40)),
        "baddbmm_": lambda: batch_c.clone().baddbmm_(left, right),
    }


def narrow_products(torch, device):
    """fp8 and int8, with sizes that a GPU accepts."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(shape, generator=generator).to(device)

    fp8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn
    a, b, bias = random(32, 64).to(fp8), random(48, 64).to(fp8).T, random(48).bfloat16()
    a8, b8 = (random(32, 64) * 9).to(torch.int8), (random(48, 64) * 9).to(torch.int8).T
    scalars, rows = (random(1).exp(), random(1).exp()[0]), (random(32, 1).exp(), random(1, 48).exp())
    half = {"out_dtype": torch.bfloat16}
    products = {
        "scalar scales": lambda: torch._scaled_mm(a, b, *scalars, **half),
        "scalar scales to f32": lambda: torch._scaled_mm(a, b, *scalars, out_dtype=torch.float32),
        "row scales": lambda: torch._scaled_mm(a, b, *rows, **half),
        "row scales of one token": lambda: torch._scaled_mm(a[:1], b, rows[0][:1], rows[1], **half),
        "row scales and a bias": lambda: torch._scaled_mm(a, b, *rows, bias, **half),
        "row scales, fast": lambda: torch._scaled_mm(a, b, *rows, **half, use_fast_accum=True),
        "row scales, out": lambda: torch._scaled_mm(a, b, *rows, **half, out=bias.new_empty(32, 48)),
        "int8": lambda: torch._int_mm(a8, b8),
        "int8, out": lambda: torch._int_mm(a8, b8, out=a8.new_empty(32, 48, dtype=torch.int32)),
    }
    functional = torch.nn.functional
    if hasattr(functional, "scaled_mm"):  # since 2.10
        whole, by_row = functional.ScalingType.TensorWise, functional.ScalingType.RowWise
        products |= {
            "F.scaled_mm": lambda: functional.scaled_mm(a, b, scalars[0], whole, scalars[1], whole),
            "F.scaled_mm by row": lambda: functional.scaled_mm(
                a, b, rows[0], by_row, rows[1], by_row, bias=bias
            ),
        }
    return products


def grouped_products(torch, device, dtype):
    """Rows by a stack of weights. The last offset is the last row, so the whole output is defined."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(shape, generator=generator).to(device, dtype)

    def ends(*values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    x, wide, weights, other = random(24, 32), random(24, 64), random(3, 40, 32), random(3, 32, 40)
    offsets, fewer, one_each = ends(5, 5, 24), ends(0, 19, 19), ends(0, 1, 1)
    products = {
        "grouped": lambda: torch._grouped_mm(x, weights.mT, offsets),
        "grouped, fewer rows": lambda: torch._grouped_mm(x[:19], weights.mT, fewer),
        "grouped, one row": lambda: torch._grouped_mm(x[:1], weights.mT, one_each),
        "grouped, row-major weights": lambda: torch._grouped_mm(x, other, offs=offsets, out_dtype=dtype),
        "grouped, padded rows": lambda: torch._grouped_mm(wide[:, :32], weights.mT, offsets),
        "grouped, padded output": lambda: torch._grouped_mm(x, weights[:, :37].mT, offsets),
        "one group": lambda: torch._grouped_mm(x, weights[:1].mT, offsets[2:]),
    }
    if hasattr(torch.nn.functional, "grouped_mm"):  # since 2.10
        products["F.grouped_mm"] = lambda: torch.nn.functional.grouped_mm(x, weights.mT, offs=offsets)
    return products
