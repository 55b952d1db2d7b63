"""The recipe of the built-in model. `run.sh` runs all of it."""
