import contextlib
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from validation.simulation import OfflineSources
from willfit import _core
from willfit.errors import NotModelledError
from willfit.inputs import models
from willfit.request import Request

CONFIG = json.dumps(
    {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 100}
)
PARAMETERS = 2 * 100 * 64 + 7 * 64 * 64 + 3 * 64
CHECK = "check --gpus L4 --json -- trl sft --model_name_or_path"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        name = self.path.removeprefix("/api/models").split("/")[2]
        if name == "slow":
            self.server.released.wait()
        if name[:3].isdigit():
            self.send_error(int(name[:3]))
            return
        allowed = name == "open" or (name == "gated" and self.headers.get("Authorization") == "Bearer hf_secret")
        status, code = {"gated": (401, "GatedRepo"), "empty": (404, "EntryNotFound")}.get(name, (404, "RepoNotFound"))
        if allowed and not self.path.endswith("/config.json"):
            allowed, status, code = False, 404, "EntryNotFound"
        self.send_response(200 if allowed else status)
        headers = {"ETag": '"abc"'} if allowed else {"X-Error-Code": code}
        for key, value in (headers | {"X-Repo-Commit": "a" * 40, "Content-Length": len(CONFIG) * allowed}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if allowed and self.command == "GET":
            self.wfile.write(CONFIG.encode())

    do_GET = do_HEAD  # noqa: N815

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        server.released = threading.Event()
        server.online = {
            "HF_HUB_OFFLINE": "0",
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_a_folder_a_file_and_the_model_path(willfit, tmp_path):
    folder = tmp_path / "models" / "Qwen" / "Qwen3-8B"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(CONFIG)
    for run in (
        willfit(CHECK, str(folder)),
        willfit(CHECK, str(folder / "config.json")),
        willfit(CHECK, "Qwen3-8B", WILLFIT_MODEL_PATH="models"),
    ):
        assert run.json["model"]["parameters"] == PARAMETERS


def test_only_configs_are_fetched_and_the_cache_then_serves_offline(willfit, hub):
    assert (
        "HF_HUB_OFFLINE" in willfit(CHECK, "org/open", **hub.online | {"HF_HUB_OFFLINE": "1"}).json["error"]["message"]
    )
    assert not hub.paths
    assert willfit(CHECK, "org/open", **hub.online).json["model"]["parameters"] == PARAMETERS
    asked = {path.removeprefix("/org/open/resolve/main/") for path in hub.paths if path.startswith("/org/")}
    assert asked == {"config.json", "hf_quant_config.json"}
    assert willfit(CHECK, "org/open").json["model"]["parameters"] == PARAMETERS


def test_a_known_model_needs_no_hub(willfit, hub):
    assert willfit(CHECK, "meta-llama/Llama-3.2-1B", **hub.online).json["model"]["parameters"] == 1_235_814_400
    assert not hub.paths


def test_a_token_opens_a_gated_model(willfit, hub):
    assert "gated" in willfit(CHECK, "org/gated", **hub.online).json["error"]["message"].removeprefix(
        "the model 'org/gated'"
    )
    assert willfit(CHECK, "org/gated", **hub.online, HF_TOKEN="hf_secret").status == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [("org/absent", "no such model"), ("org/empty", "has no config.json"), ("./absent", "no config.json at that path")],
)
def test_a_failed_look_up_says_why(willfit, hub, name, words):
    run = willfit(CHECK, name, **hub.online)
    assert run.status == 2
    assert words in run.json["error"]["message"]


@pytest.mark.parametrize(("status", "words"), [(429, "limits the rate"), (503, "error 503"), (403, "Check HF_TOKEN")])
def test_a_hub_in_trouble_is_asked_once(willfit, hub, status, words):
    run = willfit(CHECK, f"org/{status}", **hub.online)
    assert (run.status, run.err) == (2, "")
    assert words in run.json["error"]["message"]
    assert len([path for path in hub.paths if path.startswith("/org/")]) == 1


def test_a_gguf_file_is_sized_from_its_name_while_the_hub_limits_the_rate(willfit, hub):
    run = willfit("check --gpus L4 --json --model org/429-Qwen3-0.6B-GGUF:Q8_0", **hub.online)
    assert (run.status, run.err) == (0, "")
    assert any("sized as" in sentence and "limits the rate" in sentence for sentence in run.json["assumptions"])
    assert len([path for path in hub.paths if "429" in path]) == 1


def test_a_hub_that_is_down(willfit, hub):
    with socket.socket() as unheard:  # the port is ours, and nothing listens on it
        unheard.bind(("127.0.0.1", 0))
        run = willfit(CHECK, "org/open", **hub.online | {"HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"})
    assert (run.status, run.err) == (2, "")
    assert "could not be reached" in run.json["error"]["message"]


def start(hub, folder, code, *arguments):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return subprocess.Popen(
        [sys.executable, "-c", f"{code}; from willfit.cli import main; raise SystemExit(main())", *arguments],
        env=variables | hub.online | {"HF_HOME": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_hub_that_never_answers_is_left(hub, tmp_path):
    run = start(hub, tmp_path, "from willfit.inputs import hub; hub.TIMEOUT_SECONDS = 2", *CHECK.split(), "org/slow")
    out, err = run.communicate(timeout=60)
    assert (run.returncode, err) == (2, "")
    assert "did not answer within 2 seconds" in out


def test_ctrl_c_ends_the_wait_quietly(hub, tmp_path):
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    run = start(hub, tmp_path, as_in_a_terminal, *CHECK.split(), "org/slow")
    while run.poll() is None and not any("slow" in path for path in hub.paths):
        time.sleep(0.02)
    run.send_signal(signal.SIGINT)
    assert (run.communicate(timeout=60), run.returncode) == (("", ""), -signal.SIGINT)


def test_a_closed_pipe_ends_the_program_quietly(hub, tmp_path):
    with start(hub, tmp_path, "pass", *CHECK.split(), "org/open") as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait(timeout=60)) == ("", -signal.SIGPIPE)


def test_over_a_hundred_known_models_answer():
    answered = 0
    for name in models.known():
        command = ["python", "train.py", "--model_name_or_path", name, "--max_length", "8", "--packing"]
        with contextlib.suppress(NotModelledError):
            answered += (
                _core.check(Request(command=command, gpus="8192GiB", use_environment=False), OfflineSources())[
                    "verdict"
                ]
                == "fits"
            )
    assert answered > 100
