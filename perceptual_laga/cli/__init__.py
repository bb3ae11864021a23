"""The `perceptual-laga` command. Its exit status is grep's: 0, 1 if nothing matched, 2 for an error."""

import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from perceptual_laga.cli.arguments import parser
from perceptual_laga.errors import InputError

NO_MATCH, ERROR = 1, 2


class NoMatch(Exception):
    """A query found nothing, so there is nothing to write."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    logging.basicConfig(format="Note: %(message)s")
    warnings.simplefilter("ignore", FutureWarning)  # Importing nerfstudio gives several, meant for its authors.
    try:
        from perceptual_laga.cli import commands  # Only now, so that --help and a typing mistake do not wait for torch.

        getattr(commands, arguments.pop("command"))(**arguments)
        sys.stdout.flush()
    except NoMatch as nothing:
        print(nothing, file=sys.stderr)
        return NO_MATCH
    except BrokenPipeError:  # As in `| head`. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:  # Left alone, Python would exit with the status for no match.
        traceback.print_exc()
        return ERROR
    return 0
