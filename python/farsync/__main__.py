"""`python -m farsync` is the `farsync` command."""

from farsync._cli import main

if __name__ == "__main__":
    main()
