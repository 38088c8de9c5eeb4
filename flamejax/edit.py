"""`python -m flamejax.edit`."""

from flamejax.cli.edit import main

if __name__ == "__main__":
    main()
