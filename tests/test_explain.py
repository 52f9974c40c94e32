def test_a_code_may_be_pasted_as_the_report_shows_it(willfit):
    out = willfit("explain [checkpointing-off]").out
    assert [line.split()[0] for line in out.splitlines() if line[:1].strip()] == [
        "checkpointing-off",
        "What:",
        "Why:",
        "Fix:",
    ]


def test_with_no_code_every_page_is_listed(willfit):
    codes = [page["code"] for page in willfit("explain --json").json["findings"]]
    assert len(codes) > 30
    assert [line.split()[0] for line in willfit("explain").out.splitlines() if line[0] != " "] == codes


def test_an_unknown_code_gets_the_nearest(willfit):
    run = willfit("explain checkpointing_of")
    assert run.status == 2
    assert "Did you mean checkpointing-off?" in run.err
