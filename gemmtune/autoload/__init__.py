"""How gemmtune gets into a program that does not import it.

PyTorch calls every `torch.backends` entry point at the end of its own import. The installed package declares
one. This folder declares it again, and `gemmtune run` puts the folder on PYTHONPATH: that reaches a checkout
that is not installed, and lets a Python without gemmtune say so.
"""
