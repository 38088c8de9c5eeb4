"""`python -m advaejax.sketch`."""

from advaejax.cli.sketch import main

if __name__ == "__main__":
    main()
