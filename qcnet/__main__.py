"""`python -m qcnet` is the `qcnet` command."""

from qcnet.cli.main import main

raise SystemExit(main())
