"""`python -m hmead` is the `hmead` command."""

from hmead.cli import main

if __name__ == "__main__":  # a map's workers import this too
    main()
