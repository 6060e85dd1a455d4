"""Entry point of `python -m pigbridge.training.bundled`."""

from pigbridge.training.bundled.train_detector import main

if __name__ == "__main__":
    main()
