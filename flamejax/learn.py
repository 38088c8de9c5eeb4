"""`python -m flamejax.learn`."""

from flamejax.cli.learn import main

if __name__ == "__main__":
    main()
