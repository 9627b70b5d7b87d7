from coverset.cli import main

raise SystemExit(main())
