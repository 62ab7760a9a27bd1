"""`python -m langchain_deepseek_messages check`."""

import sys

from ._check.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
