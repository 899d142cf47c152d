import subprocess
import sys

PROGRAM = """
import importlib, pkgutil, sys
before = set(sys.modules)
import tokenwire.markup
for module in pkgutil.iter_modules(tokenwire.markup.__path__, "tokenwire.markup."):
    importlib.import_module(module.name)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""


def test_markup_needs_only_the_base_install():
    imported = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) - {"typing_extensions"} == {"tokenwire", "msgspec"}
