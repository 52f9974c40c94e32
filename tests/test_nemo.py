from pathlib import Path

import pytest

from willfit.errors import BadInputError, NotModelledError

EXAMPLES = Path(__file__).parent.parent / "examples"
CONFIG = (EXAMPLES / "nemo.yaml").read_text()
MACHINE = "--gpus 8xH100 --with nemo==24.12"

SCRIPT = """
    from megatron.core.optimizer import OptimizerConfig
    from nemo import lightning as nl
    from nemo.collections import llm

    config = llm.Llama3Config8B(vocab_size=128256)
    data = llm.PreTrainingDataModule(["/data/a"], 8192, micro_batch_size=1, global_batch_size=128, num_workers=2)
    strategy = nl.MegatronStrategy(tensor_model_parallel_size=2, sequence_parallel=True)
    plugins = nl.MegatronMixedPrecision(precision="bf16-mixed")
    trainer = nl.Trainer(num_nodes=2, devices=8, max_steps=100000, strategy=strategy, plugins=plugins)
    optim = nl.MegatronOptimizerModule(OptimizerConfig(lr=1e-4, use_distributed_optimizer=True))
    llm.train(model=llm.LlamaModel(config), data=data, trainer=trainer, optim=optim)
"""

RECIPE = """
    import nemo_run as run
    from nemo.collections import llm

    def executor(nodes):
        return run.SlurmExecutor(account="a", nodes=nodes, gpus_per_node=8, mem="1T", container_image="nemo:25.02")

    recipe = llm.llama3_8b.pretrain_recipe(name="test", num_nodes=4, num_gpus_per_node=8)
    recipe.trainer.strategy.tensor_model_parallel_size = 2
    recipe.data.global_batch_size = 64
    run.run(recipe, executor=executor(recipe.trainer.num_nodes))
"""


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


def test_both_interfaces_read_the_same_model(check_files):
    first = check_files(f"job.yaml {MACHINE}", {"job.yaml": CONFIG})
    second = check_files(f"job.py {MACHINE}", {"job.py": SCRIPT})
    assert first["model"]["parameters"] == second["model"]["parameters"] == 8_030_261_248
    assert first["job"]["summary"] == second["job"]["summary"]
    assert first["gpu"]["phases"]["load"] == second["gpu"]["phases"]["load"]
    assert first["unmodelled"] == second["unmodelled"] == []


def test_the_scripts_config_its_overrides_and_set_apply_in_that_order(check_files):
    files = {"conf/base.yaml": CONFIG, "conf/own.yaml": "defaults: [base, _self_]\nmodel: {micro_batch_size: 2}"}
    command = "-- python megatron_gpt_pretraining.py --config-name own ++model.encoder_seq_length=1024"
    assert "of 2 x 1,024 tokens" in check_files(f"{MACHINE} {command}", files)["job"]["summary"]
    changed = check_files(f"{MACHINE} --set model.encoder_seq_length=512 --set micro_batch_size=4 {command}")
    assert "of 4 x 512 tokens" in changed["job"]["summary"]


def test_the_launcher_finds_its_recipe(check_files):
    files = {"conf/training/llama/own.yaml": CONFIG.replace("${model.", "${training.model.")}
    answer = check_files(f"{MACHINE} -- python main.py training=llama/own training.trainer.num_nodes=4", files)
    assert answer["job"]["ranks"] == 32
    with pytest.raises(BadInputError, match=r"conf/training/llama/other\.yaml is not here"):
        check_files(f"{MACHINE} -- python main.py training=llama/other")


def test_a_circle_is_named_with_its_place(check_files):
    config = CONFIG.replace("encoder_seq_length: 8192", "encoder_seq_length: ${model.data.seq_length}")
    with pytest.raises(BadInputError, match=r"encoder_seq_length -> model\.data\.seq_length -> ") as caught:
        check_files(f"job.yaml {MACHINE}", {"job.yaml": config})
    assert caught.value.where == "job.yaml:25"


def test_a_recipe_for_more_nodes_is_a_finding(check_files):
    files = {"job.yaml": CONFIG}
    assert codes(check_files(f"job.yaml {MACHINE}", files)) == []
    finding = check_files(f"job.yaml {MACHINE} --nodes 1")["findings"][0]
    assert (finding["code"], finding["where"]) == ("recipe-for-more-nodes", "job.yaml:3")
    assert "4 data-parallel ranks in place of 8" in finding["message"]


def test_a_checkpoint_takes_host_ram_only_where_one_is_saved(check_files):
    assert "save" in check_files(f"job.yaml {MACHINE}", {"job.yaml": CONFIG})["host"]["phases"]
    without = check_files(f"job.yaml {MACHINE} --set exp_manager.create_checkpoint_callback=false")
    assert "save" not in without["host"]["phases"]


def test_a_recipe_takes_its_changes_and_its_executor(check_files):
    answer = check_files("job.py --gpus H100", {"job.py": RECIPE})
    assert "8 micro batches" in answer["job"]["summary"]
    assert "on 32 GPUs as tensor 2 x context 2 x data 8" in answer["job"]["summary"]
    assert answer["host"]["capacity_bytes"] == 2**40
    assert answer["versions"]["nemo-toolkit"]["version"] == "2.2.0"


def test_a_skypilot_executor_names_the_cards(check_files):
    script = RECIPE.replace('SlurmExecutor(account="a", nodes', 'SkypilotExecutor(gpus="H200", num_nodes')
    assert check_files("job.py", {"job.py": script})["gpu"]["name"] == "H200"


def test_the_command_line_gives_the_scripts_answer(check_files):
    changes = "trainer.strategy.tensor_model_parallel_size=2 data.global_batch_size=64"
    typed = check_files(f"--gpus 8xH100 --with nemo==25.02 -- nemo llm pretrain -f 'llama3_8b(num_nodes=4)' {changes}")
    assert typed["gpu"] == check_files("job.py --gpus H100", {"job.py": RECIPE})["gpu"]


def test_a_degree_that_the_strategy_overwrites_is_a_finding(check_files):
    script = SCRIPT.replace("vocab_size=128256", "vocab_size=128256, pipeline_model_parallel_size=2")
    answer = check_files(f"job.py {MACHINE}", {"job.py": script})
    assert codes(answer) == ["ignored-setting"]
    assert "pipeline" not in answer["job"]["summary"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.py", RECIPE.replace("pretrain_recipe", "finetune_recipe")),
        ("job.py", RECIPE.replace("llama3_8b", "mamba2_8b")),
        ("job.py", SCRIPT.replace("MegatronStrategy", "FSDP2Strategy")),
        ("job.yaml", CONFIG + "  peft: {peft_scheme: lora}\n"),
        ("job.yaml", CONFIG + "  bert_binary_head: false\n"),
        ("job.yaml", CONFIG.replace("megatron_amp_O2: true", "megatron_amp_O2: false")),
    ],
    ids=["fine-tuning", "mamba", "fsdp", "lora", "bert", "float32 weights"],
)
def test_other_jobs_are_declined(check_files, name, content):
    with pytest.raises(NotModelledError):
        check_files(f"{name} {MACHINE}", {name: content})


def test_an_assignment_that_may_not_run_is_asked_for(check_files):
    script = RECIPE.replace("recipe.data.global", "if open('x').read() == 'y': recipe.data.global")
    with pytest.raises(BadInputError, match=r"--set data\.global_batch_size="):
        check_files("job.py --gpus H100", {"job.py": script})


def test_a_helper_that_is_not_here_is_named(check_files):
    script = RECIPE.replace("run.run(", "from lab import tune; tune(recipe); run.run(")
    assumptions = check_files("job.py --gpus H100", {"job.py": script})["assumptions"]
    assert [line[:39] for line in assumptions if "is given" in line] == ["tune at job.py:10 is given the recipe. "]


def test_a_checkout_of_nemo_beside_the_script_is_still_the_library(check_files):
    answer = check_files(f"job.py {MACHINE}", {"job.py": SCRIPT, "nemo/collections/__init__.py": "llm = None"})
    assert answer["job"]["framework"] == "nemo"


def test_no_answer_claims_a_measured_run(check_files):
    assert check_files("job.py --gpus 8xH100", {"job.py": SCRIPT})["basis"] == "source"
