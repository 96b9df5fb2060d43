"""Running one command: its settings, its record, and the message and status if it fails."""

import argparse
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from qcnet.cli.commands import COMMANDS
from qcnet.core.errors import NoSlidesError, QcnetError, SlideError
from qcnet.core.files import write_text


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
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
    except Exception:  # Python's own status, 1, would say that the other slides are finished
        traceback.print_exc()
        return _fail(
            "Stopped by the unforeseen error above. If the study's disk or a copy of it failed, "
            "delete its cache folder, which holds no labels, and run the command again.",
            3,
        )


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
    work = pkgutil.resolve_name(command.work or f"qcnet.runs.{name}:{name}")
    if not call.out:
        return work(*positional, call.settings)
    with _recorded(call.out / f"{name}.config.yaml", call.config):
        return work(*positional, call.out, call.settings)


@contextmanager
def _recorded(path: Path, config: str) -> Iterator[None]:
    """Keep a call's settings beside its results, unless it is refused and the old ones stand.

    Until it finishes, an earlier call's results may still be there, so its record stays too.
    """
    unfinished = path.with_suffix(".unfinished.yaml")
    held = unfinished if _text(path) not in (None, config) else path
    before = _text(held)
    write_text(held, config)

    def finish() -> None:
        write_text(path, config)
        unfinished.unlink(missing_ok=True)

    try:
        yield
    except SlideError:
        finish()
        raise
    except QcnetError:
        if before is None:
            held.unlink(missing_ok=True)
        else:
            write_text(held, before)
        raise
    finish()


def _text(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def _fail(message: str, status: int) -> int:
    print("qcnet:", " ".join(message.splitlines()), file=sys.stderr)
    return status
