"""From a script's calls to an answer."""

import shlex

import pytest

QLORA = """
import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, Trainer, TrainingArguments

NAME = "Qwen/Qwen2.5-0.5B"
four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
model = AutoModelForCausalLM.from_pretrained(NAME, quantization_config=four_bits, trust_remote_code=True)
model = prepare_model_for_kbit_training(model)
model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"], bias="none", task_type="CAUSAL_LM"))
tokenizer = AutoTokenizer.from_pretrained(NAME)
rows = load().map(lambda row: tokenizer(row["text"], truncation=True, max_length=256))
arguments = TrainingArguments("out", per_device_train_batch_size=2, bf16=True)
Trainer(model=model, args=arguments, train_dataset=rows, data_collator=Collator(tokenizer)).train()
print(model.generate(**tokenizer("Hello", truncation=True, max_length=999), max_new_tokens=9))
"""
FLAGS = "--model_name_or_path Qwen/Qwen2.5-0.5B --per_device_train_batch_size 2 --max_length 256"
QLORA_FLAGS = (
    f"{FLAGS} --bf16 --load_in_4bit --bnb_4bit_compute_dtype bfloat16 --use_peft --lora_r 8 --lora_dropout 0 "
    "--lora_target_modules q_proj v_proj --gradient_checkpointing"
)
CHECK = "check --json --gpus A100-80GB --with transformers==4.56.2 --with trl==0.23.1"


@pytest.fixture
def check(willfit, tmp_path):
    def run(code, line="", name="train.py"):
        (tmp_path / name).write_text(code)
        return willfit(f"{CHECK} {name} {line}")

    return run


def test_a_script_needs_what_the_same_job_needs_as_flags(check, willfit):
    answer = check(QLORA).json
    assert answer["gpu"] == willfit(f"{CHECK} -- python absent.py {QLORA_FLAGS}").json["gpu"]
    assert answer["unmodelled"] == []
    assert not [line for line in answer["assumptions"] if "not read" in line or "kbit" in line]


def test_set_takes_the_keyword_or_trls_name_for_it(check):
    trained = [
        check(QLORA, line).json["model"]["trainable_parameters"] for line in ("", "--set r=16", "--set lora_r=24")
    ]
    assert trained == [trained[0], 2 * trained[0], 3 * trained[0]]


def test_a_finding_names_the_users_keyword_and_line(check):
    code = QLORA.replace("trust_remote_code=True", "dtype=torch.bfloat16")
    answer = check(code, "--with transformers==4.55.0").json
    finding = next(one for one in answer["findings"] if one["code"] == "ignored-setting")
    assert (finding["settings"], finding["where"]) == (["dtype"], "train.py:8")


def test_the_default_dtype_is_that_of_whoever_loads(willfit, tmp_path):
    def weights(model):
        (tmp_path / "a.py").write_text(f"SFTTrainer({model}, args=SFTConfig(max_length=64))")
        return willfit("check a.py --json --gpus H100 --with trl==1.5.0").json["gpu"]["parts"]["weights"]

    by_script = weights("AutoModelForCausalLM.from_pretrained('Qwen/Qwen2.5-0.5B')")
    assert weights("'Qwen/Qwen2.5-0.5B'") == pytest.approx(2 * by_script, rel=0.02)


def test_a_subclass_counts_as_its_base_and_a_reference_is_loaded(check, willfit):
    code = """
from trl import DPOConfig, DPOTrainer
class Mine(DPOTrainer):
    def __init__(self, *args, note=None, **kwargs):
        super().__init__(*args, **kwargs)
def load():
    return AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-0.5B", torch_dtype="bfloat16")
config = DPOConfig(per_device_train_batch_size=2, max_length=256, model_init_kwargs=None)
Mine(load(), ref_model=load(), args=config, note="a").train()
"""
    answer = check(code).json
    assert answer["gpu"]["parts"] == willfit(f"{CHECK} -- trl dpo {FLAGS} --dtype bfloat16").json["gpu"]["parts"]
    assert answer["unmodelled"] == []


def test_one_message_asks_for_all_that_is_needed_and_no_more(check, willfit):
    code = QLORA.replace("batch_size=2", "batch_size=rows(), learning_rate=rate()").replace("bias=", "r=rank(), bias=")
    run = check(code)
    message = run.json["error"]["message"]
    assert run.status == 2
    assert "per_device_train_batch_size (train.py:13)" in message
    command = shlex.split(message.splitlines()[-1])
    assert sorted(word for word in command if word.endswith("=VALUE")) == [
        "per_device_train_batch_size=VALUE",
        "r=VALUE",
    ]
    assert willfit(shlex.join(command[1:]).replace("VALUE", "2")).json["verdict"] == "fits"


def test_pins_count_below_with(check):
    versions = check("!pip install peft==0.15.2 transformers==4.50.0 'torch>=2.1'\n" + QLORA).json["versions"]
    assert versions["peft"] == {"version": "0.15.2", "from": "script"}
    assert versions["transformers"] == {"version": "4.56.2", "from": "option"}
    assert versions["torch"]["from"] == "required"


def test_what_the_script_changes_unseen_is_listed(check):
    code = QLORA.replace("Trainer(model=", "Trainer(optimizers=(Lion(), None), model=")
    assert check(code).json["unmodelled"] == ["optimizers (train.py:14)"]


def test_nothing_in_a_script_is_imported_or_run(check, tmp_path):
    (tmp_path / "helper.py").write_text("open('imported', 'w').close()\n")
    effects = (
        "import helper, os\nopen('ran', 'w').close()\nos.system('touch shell')\neval(\"open('evaluated', 'w')\")\n"
    )
    assert check(effects + "!touch magic\n" + QLORA).status == 0
    script = "touch touched\nX=$(touch substituted)\necho a > written\npython train.py\n"
    assert check(script, name="job.sh").status == 0
    assert {path.name for path in tmp_path.iterdir()} == {"helper.py", "train.py", "job.sh"}


def test_a_pasted_method_shows_unsloths_keywords(gather):
    fragment = """
        os.environ["UNSLOTH_VLLM_STANDBY"] = "1"

          def load(self):
              self.model, _ = FastModel.from_pretrained(self.name, max_seq_length=self.length, load_in_4bit=True)
              self.model = FastModel.get_peft_model(self.model, r=64)
              if False: self.model.save_pretrained_gguf("out")
              self.model.save_pretrained_merged("out")
    """
    job = gather({"snippet.py": fragment}, "--set max_seq_length=99")
    assert (job.entry, job.loader) == ("", "FastModel")
    assert {key: job[key] for key in job.settings} == {
        "env.UNSLOTH_VLLM_STANDBY": "1",
        "model_name": ...,
        "load_in_4bit": True,
        "get_peft_model": True,
        "r": 64,
        "save_method": "merged_16bit",
        "max_seq_length": 99,
        "from_pretrained.max_seq_length": 99,
    }


@pytest.mark.parametrize(
    ("code", "entry", "settings"),
    [
        (
            "m = AutoModelForCausalLM.from_pretrained('m').half().cuda()\nt = AutoTokenizer.from_pretrained('m')\n"
            "m.generate(**t(['a', 'b']), generation_config=GenerationConfig(num_beams=3), max_new_tokens=50)",
            "generate",
            {"torch_dtype": "float16", "batch_size": 2, "num_beams": 3, "max_new_tokens": 50},
        ),
        (
            "from transformers import pipeline\n"
            "pipeline('text-generation', model='m', model_kwargs={'load_in_8bit': True})('a', max_length=70)",
            "generate",
            {"model_name_or_path": "m", "load_in_8bit": True, "max_length": 70},
        ),
        (
            "import vllm\nvllm.LLM('m', max_model_len=9).generate(p, vllm.SamplingParams(prompt_logprobs=1))",
            "LLM",
            {"model": "m", "max_model_len": 9, "sampling_params.prompt_logprobs": 1},
        ),
        (
            "from llama_cpp import Llama\nLlama.from_pretrained('o/m', '*Q4*', n_gpu_layers=-1)",
            "Llama",
            {"repo_id": "o/m", "filename": "*Q4*", "n_gpu_layers": -1},
        ),
        (
            "c = ExLlamaV2Config('d')\nc.max_seq_len = 8\nm = ExLlamaV2(c)\nExLlamaV2Cache_Q4(m, lazy=True)",
            "ExLlamaV2",
            {"model_dir": "d", "max_seq_len": 8, "cache": "ExLlamaV2Cache_Q4"},
        ),
    ],
)
def test_generation_and_engines_show_their_keywords(gather, code, entry, settings):
    job = gather({"run.py": code})
    assert (job.entry, {key: job[key] for key in settings}) == (entry, settings)
