import sys

from willfit.cli import main

sys.exit(main())
