"""The provider `repack`: the Lt library's fast kernels, on aligned copies of unaligned operands."""
