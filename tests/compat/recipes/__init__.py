"""The recipes of docs/recipes.md. Each takes a client made with `decode_responses=True`."""
