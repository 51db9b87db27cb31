import sys

from vizgrad.cli import main

sys.exit(main())
