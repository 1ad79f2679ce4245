from amr._cli.main import main

raise SystemExit(main())
