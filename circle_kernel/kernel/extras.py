"""What the harness and the kernel agree on, beyond Jupyter's protocol."""

ERRAND_HOOK = "_circle_kernel_errand"  # an attribute of `sys`, which an errand's cell calls
PIECE_BYTES = 2**20  # of an errand's input or output, in one message
FONTS = "circle_kernel_fonts"  # in a request's metadata: the files of matplotlib's font list, by name
