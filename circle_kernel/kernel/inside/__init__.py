"""Inside the sandbox, beside the code: nothing here is trusted to hold a limit."""
