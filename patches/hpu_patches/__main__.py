import sys

from hpu_patches.cli import main

if __name__ == "__main__":
    sys.exit(main())
