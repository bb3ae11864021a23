import sys

from perceptual_laga.cli import main

sys.exit(main())
