"""The provider `triton`: kernels generated from one template, and launched through the driver.

Only `template.py` and `compiler.py` import Triton, and they run in processes of their own.
"""
