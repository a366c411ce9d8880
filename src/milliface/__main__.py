from milliface.cli import program

raise SystemExit(program())
