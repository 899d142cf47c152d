"""A server that has only upstreams runs on the base install, and its banner knows the workers' messages."""

import subprocess
import sys


def test_the_banner_needs_neither_numpy_nor_pillow():
    code = "import sys, tokenwire.cli.banner; print({'numpy', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
