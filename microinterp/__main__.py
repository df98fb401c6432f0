"""`python -m microinterp` is the `microinterp` command."""

from microinterp.cli import main

if __name__ == "__main__":
    main()
