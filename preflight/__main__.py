"""The `preflight` process."""

from typing import NoReturn

from .cli import main


def launch() -> NoReturn:
    raise SystemExit(main())


if __name__ == "__main__":
    launch()
