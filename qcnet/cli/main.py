"""The `qcnet` command.

Its exit status is 0 when all is done, 1 when some slide failed and the others are finished, and 2
after a bad call, config or input.
"""

import argparse
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from qcnet.cli.commands import COMMANDS
from qcnet.core.errors import NoSlidesError, QcnetError, SlideError
from qcnet.core.files import write_text


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    name = _parser().parse_args(arguments[:1]).command
    try:
        return _run(name, arguments[1:])
    except NoSlidesError:
        return 1
    except QcnetError as error:
        return _fail(str(error), 1 if isinstance(error, SlideError) else 2)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _fail(f"{cause}. Check the path, its permissions and the disk's free space.", 2)
    except KeyboardInterrupt:
        return _fail("Interrupted. The same command carries on from here.", 128 + signal.SIGINT)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="qcnet",
        description="Quality control of nucleus segmentation in H&E whole-slide images.",
        epilog="'qcnet COMMAND --help' lists a command's settings.",
    )
    parser.add_argument("--version", action="version", version=f"qcnet {version('qcnet')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser


def _run(name: str, arguments: Sequence[str]) -> int:
    from qcnet.cli.options import parse  # not at the top, where it would slow `qcnet --help`

    command, call = COMMANDS[name], parse(name, arguments)
    positional: list[object] = [call.inputs] if command.takes_inputs else []
    if call.out:
        write_text(call.out / f"{name}.config.yaml", call.config)
        positional.append(call.out)
    work = pkgutil.resolve_name(command.work or f"qcnet.runs.{name}:{name}")
    return work(*positional, call.settings)


def _fail(message: str, status: int) -> int:
    print("qcnet:", " ".join(message.splitlines()), file=sys.stderr)
    return status
