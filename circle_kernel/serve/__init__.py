"""The interpreter for programs in other processes: an MCP server, and a Jupyter server. Each needs its extra."""
