import csv
import gzip
import io
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from willfit import progress
from willfit.errors import BadInputError
from willfit.inputs.data import json_rows
from written import write_files

LLAMA = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
TOWER = {"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2}
# A message takes its words and three tokens.
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'robot' %}{{ raise_exception('no robots') }}{% endif %}"
    "<s> {{ m.role }} {{ m['content'] }} {{ eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}<s> assistant{% endif %}"
)
SFT = "trl sft --model_name_or_path model --max_length 100000 --per_device_train_batch_size 1"


def words(count):
    return " ".join(["word"] * count)


def user(count):
    return {"role": "user", "content": words(count)}


def assistant(count):
    return {"role": "assistant", "content": words(count)}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tokenizer_files(template=TEMPLATE):
    """A word is a token. Its own truncation must not count."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": 1, "content": "</s>", "special": True, **flags}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "</s>": 1}, "unk_token": "?"},
    }
    settings = {"eos_token": {"content": "</s>"}, "chat_template": template}
    return {"model/tokenizer.json": json.dumps(tokenizer), "model/tokenizer_config.json": json.dumps(settings)}


@pytest.fixture
def check(check_files, tmp_path):
    write_files(tmp_path, {"model/config.json": json.dumps(LLAMA), **tokenizer_files()})

    def run(content, name="rows.jsonl", job=SFT, options="--gpus 80GiB"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return check_files(f"--data {name} --with trl==0.23.1 {options} -- {job}")

    return run


def problems(answer):
    return {row["place"]: row["problem"] for row in answer["data"]["bad"]["rows"]}


@pytest.mark.parametrize(
    ("row", "form", "tokens"),
    [
        ({"text": words(7), "id": "not counted"}, "plain", 8),
        ({"text": words(7) + "</s>"}, "plain", 8),
        ({" Text": words(7)}, "plain", 8),
        ({"input_ids": [1] * 9, "text": "x"}, "tokens", 9),
        ({"prompt": words(3) + " ", "completion": words(4)}, "completion", 8),
        ({"prompt": [user(3)], "completion": [assistant(4)]}, "completion", 13),
        ({"messages": [user(3), assistant(4)]}, "chat", 13),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": words(5)}]}]}, "chat", 8),
        ({"conversations": [{"from": "human", "value": words(3)}], "system": words(2)}, "chat", 11),
        ({"instruction": words(3), "input": words(2), "output": words(4)}, "instruction", 15),
        ({"question": words(3), "answer": words(4)}, "instruction", 13),
        ({"prompt": words(3) + " ", "chosen": words(4), "rejected": words(6)}, "preference", 10),
        (
            {"prompt": words(3), "chosen": [user(3), assistant(9)], "rejected": [user(3), assistant(1)]},
            "preference",
            18,
        ),
        ({"english": words(3), "french": words(4), "id": 1}, "joined", 7),
    ],
)
def test_each_form_of_row_is_counted(check, row, form, tokens):
    data = check(lines([row]))["data"]
    assert (data["form"], data["longest"]["tokens"], data["estimated"]) == (form, tokens, False)


ROWS = [{"messages": [user(count), assistant(1)]} for count in (3, 40, 5)]


def as_csv(delimiter, spell):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(
        [["id", "messages"], *([1, spell(row["messages"])] for row in ROWS)]
    )
    return file.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.jsonl", "\ufeff" + lines(ROWS).replace("\n", "\r\n\r\n"), "line 3"),
        ("a.jsonl", lines(ROWS).encode("utf-16"), "line 2"),
        ("a.jsonl.gz", gzip.compress(lines(ROWS).encode()), "line 2"),
        ("a.json", lines(ROWS), "line 2"),
        ("a.json", json.dumps(ROWS), "row 2"),
        ("a.json", json.dumps(ROWS, indent=1), "line 14"),
        ("a.json", json.dumps({"version": 2, "data": ROWS, "more": 1}), "row 2"),
        ("a.jsonl", "".join(json.dumps(row, indent=1) + "\n" for row in ROWS), "line 13"),
        ("a.csv", as_csv(",", json.dumps), "line 3"),
        ("a.csv", "sep=;\r\n" + as_csv(";", repr) + "  \r\n", "line 4"),
        ("a.parquet", as_parquet(ROWS), "row 2"),
    ],
    ids=range(11),
)
def test_each_format_gives_the_same_rows(check, monkeypatch, name, content, place):
    monkeypatch.setattr(json_rows, "CHUNK", 50)
    data = check(content, name)["data"]
    assert (data["rows"], data["bad"]["count"], data["longest"]["tokens"], data["longest"]["place"]) == (
        3,
        0,
        47,
        place,
    )


def test_bad_rows_are_named_and_the_rest_is_read(check):
    robot = {"messages": [{"role": "robot", "content": "x"}]}
    content = lines([ROWS[0], {"messages": None}, [1], {"messages": [{"content": "x"}]}, robot]).encode()
    content += b'{"messages": [\n{"messages": [{"role": "user", "content": "caf\xe9"}]}\n' + lines(ROWS).encode()
    answer = check(content)
    assert problems(answer) == {
        "line 2": "it has no messages",
        "line 3": "it is not an object with columns",
        "line 4": "a message has no role",
        "line 5": "the chat template refuses it (no robots)",
        "line 6": "the JSON is broken (expecting value)",
        "line 7": "its text is not valid UTF-8",
    }
    assert (answer["data"]["rows"], answer["data"]["longest"]["line"]) == (4, 9)
    assert [each["where"] for each in answer["findings"] if each["code"] == "bad-rows"] == ["rows.jsonl:2"]


def test_a_json_list_and_a_csv_are_read_past_a_broken_row(check):
    listed = check(json.dumps(ROWS, indent=1).replace('"user",', '"user"', 1), "a.json")
    assert (list(problems(listed)), listed["data"]["rows"]) == (["line 2"], 2)
    table = check('id,text\n1,"two\nlines"\n2,a stray, comma\n3,the last one\n', "a.csv")
    assert (list(problems(table)), table["data"]["longest"]["line"]) == (["line 4"], 5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "it has no rows"),
        ("a.jsonl", "not JSON\n", "no row can be read"),
        ("a.jsonl", '{"id": 1}\n', "none of its columns holds text"),
        ("a.parquet", "PAR1 and no more", "broken Parquet"),
        ("a.jsonl.gz", gzip.compress(lines(ROWS).encode())[:-12], "cannot be read"),
    ],
    ids=range(5),
)
def test_a_file_without_a_good_row_is_an_error(check, name, content, message):
    with pytest.raises(BadInputError, match=message):
        check(content, name)


def test_the_job_is_sized_by_the_longest_row_and_its_cap(check, check_files):
    content = lines({"text": words(count)} for count in range(200))
    answer = check(content)
    same = check_files(f"--longest-row 200 --gpus 80GiB --with trl==0.23.1 -- {SFT}")
    assert answer["gpu"]["peak_requested_bytes"] == same["gpu"]["peak_requested_bytes"]
    assert (answer["data"]["median_tokens"], answer["data"]["cap_for_99_percent"]) == (100, 198)
    assert check(content, job=f"{SFT} --max_length 150")["data"]["over_cap"] == {
        "count": 50,
        "cap": 150,
        "dropped": False,
    }


def test_the_rows_that_would_not_fit_are_named(check, willfit):
    lengths = [9000 if line == 70 else 7000 if line == 400 else 50 for line in range(1, 600)]
    job = f"{SFT} --gradient_accumulation_steps 4"
    too_long = check(lines({"text": words(count)} for count in lengths), job=job, options="--gpus 2GiB")["data"][
        "too_long"
    ]
    assert ([row["line"] for row in too_long["rows"]], too_long["expected_step"]) == ([70, 400], 50)
    out = " ".join(willfit(f"check --data rows.jsonl --gpus 2GiB --with trl==0.23.1 -- {job}").out.split())
    assert "2 rows (0.3%), at line 70 (9,001), line 400 (7,001)." in out
    assert "expect the first of them around step 50" in out


def test_axolotl_drops_long_rows_and_names_its_column(check, check_files):
    check(lines({"body": words(count), "text": "x"} for count in (10, 99, 500)))
    job = "base_model: model\nsequence_len: 256\nmicro_batch_size: 1\ndatasets: [{path: x, field: body}]"
    answer = check_files("job.yaml --framework axolotl --gpus 80GiB --data rows.jsonl", {"job.yaml": job})
    assert answer["data"]["over_cap"] == {"count": 1, "cap": 256, "dropped": True}
    assert "Rows reach 100 tokens." in answer["assumptions"]


def test_a_job_that_generates_counts_the_prompts(check):
    assert check(lines(ROWS), job="", options="--gpus 80GiB --model model")["data"]["longest"]["tokens"] == 45


def test_images_count_by_their_size(check, tmp_path):
    (tmp_path / "model/config.json").write_text(json.dumps(LLAMA | {"model_type": "qwen2_vl", "vision_config": TOWER}))
    for name, size in {"small.png": (56, 56), "large.jpg": (560, 280)}.items():
        Image.new("RGB", size).save(tmp_path / name)
    rows = [{"messages": [user(9)], "images": names} for names in (["small.png"], ["large.jpg", "small.png"], [])]
    data = check(lines(rows))["data"]
    assert data["images"] == {"count": 3, "largest_size": [560, 280], "largest_tokens": 200}
    assert data["longest"]["tokens"] == 12 + 202 + 6
    held = [row | {"images": [{"bytes": (tmp_path / name).read_bytes()} for name in row["images"]]} for row in rows]
    assert check(as_parquet(held), "a.parquet")["data"]["images"] == data["images"]
    assert check(lines(rows), job=f"{SFT} --max_pixels 39200")["data"]["images"]["largest_tokens"] == 50
    assert any(
        "could not be opened, 1 of" in each
        for each in check(lines([{"text": "x", "image": "gone.png"}]))["assumptions"]
    )


def test_without_a_tokenizer_or_a_template_the_estimate_is_stated(check, tmp_path, monkeypatch):
    write_files(tmp_path, tokenizer_files(None))
    answer = check(lines([{"messages": [user(9)]}]))
    assert answer["data"]["longest"]["tokens"] == 14
    assert "model has no chat template, so a message takes 5 tokens beside its text." in answer["assumptions"]
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    answer = check(lines([{"text": "x" * 70}]))
    assert (answer["data"]["longest"]["tokens"], answer["data"]["estimated"]) == (20, True)
    assert any("pip install 'willfit[data]'" in each for each in answer["assumptions"])


def test_a_template_that_wants_parts_gets_them(check, tmp_path):
    write_files(tmp_path, tokenizer_files("{% for part in messages[0].content %}{{ part.text }}{% endfor %}"))
    assert check(lines([{"messages": [user(9)]}]))["data"]["longest"]["tokens"] == 9


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
        "{{ 'x' * 10000000000 }}",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    ],
)
def test_a_template_stays_in_its_sandbox(check, tmp_path, template):
    write_files(tmp_path, tokenizer_files(template))
    with pytest.raises(BadInputError, match="the chat template was stopped"):
        check(lines(ROWS))


def test_a_terminal_gets_a_progress_bar(check, monkeypatch, capsys):
    seconds = iter(range(0, 100, 2))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(seconds))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    check(lines(ROWS))
    assert f"Reading the data [{'#' * 20}] 100%" in capsys.readouterr().err
