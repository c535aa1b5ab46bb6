"""From a model's config to its linear layers.

Two readers give a `Model`: `library`, which has Transformers or Diffusers build it, and `builtin`, which
works from the sizes alone. `choice` picks one. From there on they share all code: `quantization`, `parallel`,
`fusing` and `names`. Only `building` and `modules` import PyTorch, and only `library_child` imports them.
"""
