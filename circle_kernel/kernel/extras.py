"""What the harness and the kernel agree on, beyond Jupyter's protocol."""

OPERATION_HOOK = "_circle_kernel_operation"  # an attribute of `sys`, which an operation's cell calls
TOOL_HOOK = "_circle_kernel_tool"  # likewise, for a shell command or a file edit
COMMAND_FAILED = "ShellCommandFailed"  # the name of the error whose value is a command's exit status
PIECE_BYTES = 2**20  # of an operation's input or output, in one message
FONTS = "circle_kernel_fonts"  # in a request's metadata: the files of matplotlib's font list, by name
