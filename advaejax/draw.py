"""`python -m advaejax.draw`."""

from advaejax.cli.draw import main

if __name__ == "__main__":
    main()
