"""`python -m advaejax.evaluate`."""

from advaejax.cli.evaluate import main

if __name__ == "__main__":
    main()
