"""The entry point of `python -m pigbridge_cli`."""

from .main import main

main()
