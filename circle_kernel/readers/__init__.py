"""Reading users' files: tables, prompts, and the demand in a prompt's words."""
