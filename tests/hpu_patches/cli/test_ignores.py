import pytest

from tests.support.entries import Project

GONE = "from vllm.utils.torch_utils import ModuleName"


@pytest.mark.parametrize(
    "comment",
    [
        "# hpu-patches: ignore[symbol-missing] Only imported on 0.19.",
        "\\\n  as other  # hpu-patches: ignore[symbol-missing] The line goes on.",
        "#hpu-patches:ignore[call-mismatch, symbol-missing]: see #12",
        "# noqa: F401  # hpu-patches: ignore[symbol-missing] Dead code.  # type: ignore\r",
    ],
)
def test_a_comment_with_a_reason_silences(source, comment):
    result = source.write(f"{GONE}  {comment}\n").run("--strict")
    assert (result.status, "silence 1 place" in result.out) == (0, True)


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("# hpu-patches: ignore[symbol-missing]", "needs a reason"),
        ("# hpu-patches: ignore[symbol-missing] -  # noqa: F401", "needs a reason"),
        ("# hpu-patches: ignore Dead code.", "needs a kind"),
        ("# hpu-patches: ignore[symbol-mising] Dead code.", "Did you mean symbol-missing?"),
        ("# hpu-patches: ignore[call-mismatch] Another kind.", ""),
        ("\n# hpu-patches: ignore[symbol-missing] Another line.", ""),
        ("; text = '# hpu-patches: ignore[symbol-missing] A string.'", ""),
    ],
)
def test_any_other_does_not(source, rest, complaint):
    (finding,) = source.write(f"{GONE}  {rest}").findings()
    assert complaint in finding["message"]
    assert ("ignore comment" in finding["message"]) == bool(complaint)


def test_the_other_places_remain(source):
    source.write(f"{GONE}  # hpu-patches: ignore[symbol-missing] Dead code.\n{GONE}")
    (finding,) = source.findings()
    assert (finding["line"], len(finding["locations"])) == (2, 1)


@pytest.mark.parametrize(("quote", "status"), [("", 0), ("'", 1)])
def test_in_a_manifest(tmp_path, quote, status):
    project = Project(tmp_path)
    project.manifest.write_text(
        "version: 1\npatches:\n"
        "- {id: a, target: 'vllm.gone:f', action: noop, vllm: '*', phase: register, reason: "
        + (f"{quote}r}}  # hpu-patches: ignore[target-missing] Our fork has it.{quote}")
        + "}" * bool(quote)
    )
    assert project.run("verify").status == status


def test_a_comment_that_silences_nothing_is_noted(source):
    source.write("""
        from vllm.utils.torch_utils import \\
            ModuleName  # hpu-patches: ignore[symbol-missing, call-mismatch] Our fork has it.
        import vllm  # hpu-patches: ignore[module-missing] It was once missing.
    """)
    result = source.run()
    unused = [line.partition(".py:")[2] for line in result.out.splitlines() if "unused:" in line]
    assert (result.status, unused) == (0, ["2 ignore[call-mismatch]", "3 ignore[module-missing]"])
