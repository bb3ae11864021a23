"""How the adapters say no: to options that they inherit but do not honour, and without a traceback."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import is_dataclass
from typing import Annotated, Any, TypeVar, get_type_hints

import tyro

from perceptual_laga.errors import InputError

Config = TypeVar("Config", bound=type)

_UNSUPPORTED = tyro.conf.arg(help="Not supported: any other value is refused.")


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Ends a stock command with an `InputError`'s message and a non-zero status. It also works as a decorator."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


def refusing(names: Collection[str]) -> Callable[[Config], Config]:
    """Marks inherited fields of a dataclass, for `--help` and for `unsupported_changes`."""

    def mark(config: Any) -> Any:
        hints = get_type_hints(config, include_extras=True)
        config.__annotations__ |= {name: Annotated[hints[name], _UNSUPPORTED] for name in names}
        config.unsupported = tuple(names)
        return config

    return mark


def changes(config: Any, names: Collection[str], prefix: str) -> list[str]:
    """The command-line names of those of these fields that are not at their class's default."""
    default = type(config)()
    changed = (name for name in sorted(names) if getattr(config, name) != getattr(default, name))
    return [prefix + name.replace("_", "-") for name in changed]


def unsupported_changes(config: Any, prefix: str = "--") -> list[str]:
    """The marked options that were changed, anywhere in a tree of configs."""
    found = changes(config, config.unsupported, prefix) if hasattr(config, "unsupported") else []
    for name, part in vars(config).items():
        if is_dataclass(type(part)):
            found += unsupported_changes(part, f"{prefix}{name}.")
    return found
