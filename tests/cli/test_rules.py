"""`tokenwire rules`."""

from click.testing import CliRunner

from tokenwire.cli.main import main
from tokenwire.probe.rules import ALL_RULES


def rules(*names):
    return CliRunner().invoke(main, ["rules", *names])


def test_a_rule_says_what_it_expects_whom_it_breaks_and_what_the_proxy_does():
    assert rules("role-repeated", "truncated").stdout.splitlines() == [
        "error   role-repeated",
        "  expected  the role once per choice",
        "  breaks    openai-python",
        "  proxy     repairs it. Drops the repeats.",
        "",
        "error   truncated",
        "  expected  a finish reason, then [DONE]",
        "  breaks    every client",
        "  proxy     cannot repair it.",
    ]


def test_without_a_name_every_rule_is_explained():
    assert [block.split()[1] for block in rules().stdout.split("\n\n")] == list(ALL_RULES)


def test_an_unknown_rule_gets_the_nearest_name():
    result = rules("role-repeated", "Role_Missing")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "The nearest is 'role-missing'" in result.stderr
