"""`python -m qcnet` is the `qcnet` command."""

from qcnet.cli.main import program

if __name__ == "__main__":  # not in the processes that DDP spawns
    raise SystemExit(program())
