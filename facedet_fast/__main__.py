import sys

from facedet_fast.cli import main

sys.exit(main())
