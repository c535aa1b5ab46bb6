"""A linear layer's operands with scales and groups, and its output in float64."""

_TYPE_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f8e4m3": "float8_e4m3fn"}


class Layer:
    """For a problem from `Problem.linear`. The tables are as `Client.linear` takes them, padded."""

    def __init__(self, torch, problem, device):
        self._torch, self._device, self._generator = torch, device, torch.Generator().manual_seed(0)
        groups, dtype = (problem.groups,) * bool(problem.groups), getattr(torch, _TYPE_NAMES[problem.a_type])
        self.x = self._normal(problem.n, problem.k).to(dtype)
        self.weight = self._normal(*groups, problem.m, problem.k).to(dtype)
        self.scale_x, self._exact_x = self._scaled(self.x, problem.scale_b)
        self.scale_weight, self._exact_weight = self._scaled(self.weight, problem.scale_a)

    @property
    def scales(self):
        return {"scale_x": self.scale_x, "scale_weight": self.scale_weight}

    def expected(self, ends=None):
        """With the groups' ends, only the rows up to the last."""
        if ends is None:
            return self._exact_x @ self._exact_weight.T
        parts = zip(self._exact_weight, (0, *ends), ends, strict=False)
        return self._torch.cat([self._exact_x[start:end] @ weight.T for weight, start, end in parts])

    def _normal(self, *shape):
        return self._torch.randn(shape, generator=self._generator).to(self._device)

    def _scaled(self, factor, mode):
        if mode == "none":
            return None, factor.double()
        *groups, rows, k = factor.shape
        blocks = -(-k // 128)
        if mode == "row":
            table = self._normal(*groups, rows).exp()
            return table, factor.double() * table[..., None]
        if mode == "block":
            table = by_row = self._normal(*groups, blocks, rows).exp().mT
        else:
            table = self._normal(*groups, -(-rows // 128), -(-blocks // 4) * 4).exp()
            by_row = table.repeat_interleave(128, -2)[..., :rows, :]
        return table, factor.double() * by_row.repeat_interleave(128, -1)[..., :k]
