"""From a model's config to its linear layers.

Two readers give a `Model`: `library`, which has Transformers or Diffusers build it, and `builtin`, which
works from the sizes alone. `choice` picks one. From there on they share all code: `quantization`, `parallel`,
`fusing` and `names`. `building`, `modules` and `weights` need PyTorch, so only `library_child` loads them.
"""
