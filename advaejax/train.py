"""`python -m advaejax.train`."""

from advaejax.cli.train import main

if __name__ == "__main__":
    main()
