"""The templates' run-time parameters, in their order. The compiler and the launcher both follow this list."""

# Set at each launch, by `set_vectors`, by `set_scalars`, once for a problem, and once for a kernel.
PER_LAUNCH = ("a", "b", "c", "d", "partials", "counters", "ticket")
VECTORS = ("bias", "scale_a", "scale_b", "offsets")
SCALARS = ("alpha", "beta")
# `group_lines` is the distance between two groups of A, in leading dimensions.
SIZES = ("m", "n", "k", "lda", "ldb", "ldc", "ldd", "ld_scale_a", "ld_scale_b", "groups", "group_lines")
STRIDES = ("stride_a", "stride_b", "stride_c", "stride_d", "stride_scale_a")
SHARED = (*PER_LAUNCH, *VECTORS, *SCALARS, *SIZES, *STRIDES)
OF_KERNEL = ("split", "part_steps", "longer_parts", "inbox")
NAMES = (*SHARED, *OF_KERNEL)

# A tensor descriptor, if the variant has any, is passed as its map, two sizes and two strides.
MAPS = ("a_map", "b_map")
NUMBERS_PER_MAP = 4
# Triton appends two pointers to scratch memory, which this template does not use.
HIDDEN_POINTERS = 2

# A cluster's inbox starts with a barrier. The floats after each column spread it over the memory's banks.
INBOX_BARRIER_BYTES, INBOX_PADDING = 16, 4
# Hopper's tensor cores leave a tile's sums in fragments with these sides, each within one warp.
FRAGMENT = (16, 8)
# The Hopper template loads this much of K from each row at once.
BOX_BYTES = 128
