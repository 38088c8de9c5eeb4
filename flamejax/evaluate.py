"""`python -m flamejax.evaluate`."""

from flamejax.cli.evaluate import main

if __name__ == "__main__":
    main()
