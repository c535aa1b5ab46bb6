"""The provider `triton`: kernels generated from one template, and launched through the driver.

Only `template.py`, `template_parts.py` and `compiler.py` import Triton. They run in processes of their own.
"""
