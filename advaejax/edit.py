"""`python -m advaejax.edit`."""

from advaejax.cli.edit import main

if __name__ == "__main__":
    main()
