"""`python -m flamejax.train`."""

from flamejax.cli.train import main

if __name__ == "__main__":
    main()
