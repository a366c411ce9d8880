from milliface.cli import main

raise SystemExit(main())
