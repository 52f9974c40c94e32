import pytest

from willfit.errors import NotModelledError, WillfitError

RECIPES = """
    from torchtitan.distributed.activation_remat import FullActivationRematConfig
    from torchtitan.models.llama3 import build_model_config
    from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel
    from torchtitan_recipes.tests.models.llama3 import tweak

    def changed():
        config = llama3_debugmodel(seq_len=2048)
        config.training.num_tokens_per_microbatch_per_dp_rank *= 2
        config.activation_remat = FullActivationRematConfig()
        return config

    def written_out():
        parallelism = ParallelismConfig()
        model = build_model_config("debugmodel", seq_len=DEFAULT_DEBUG_MODEL_SEQ_LEN, parallelism=parallelism)
        return Trainer.Config(
            model=model,
            loss=ChunkedLossWrapper.Config(loss_fn=CrossEntropyLoss.Config(global_vocab_size=vocabulary(model))),
            optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=1e-3)])),
            training=TrainingConfig(
                num_tokens_per_microbatch_per_dp_rank=16 * model.max_context_length,
                max_context_length=model.max_context_length,
                disable_cuda_graphs=parallelism.expert_parallel_degree > 1,
            ),
            parallelism=parallelism,
            activation_remat=FullActivationRematConfig(),
        )

    def unseen():
        config = changed()
        config.model.layers = config.model.layers[:2]
        config.override.imports.append("mine.fused")
        tweak(config)
        return config

    def computed():
        config = changed()
        config.training.num_tokens_per_microbatch_per_dp_rank = ask_the_cluster()
        return config

    def foreign():
        return FluxTrainer.Config()
"""
REGISTRY = """
    from . import model_registry

    def llama3_debugmodel():
        config = Trainer.Config(model_spec=model_registry("debugmodel"), training=TrainingConfig(local_batch_size=2))
        config.activation_checkpoint = None
        return config
"""


@pytest.fixture
def recipe(check_files):
    def run(function, options=""):
        line = f"--gpus 2xH100 {options} -- NGPU=2 MODULE=mine CONFIG={function} ./run_train.sh"
        return check_files(line, {"mine.py": RECIPES})

    return run


def test_a_changed_stock_recipe_is_the_one_written_out(recipe):
    changed, written_out = recipe("changed"), recipe("written_out", "mine.py")
    assert changed["unmodelled"] == written_out["unmodelled"] == []
    assert changed["gpu"] == written_out["gpu"]
    assert recipe("changed", "--set activation_remat=null")["gpu"] != changed["gpu"]


def test_changes_that_cannot_be_followed_are_listed(recipe):
    listed = {entry.partition(" (")[0] for entry in recipe("unseen")["unmodelled"]}
    assert listed == {"model.layers", "override.imports", "tweak()"}


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        ("computed", WillfitError, "num_tokens_per_microbatch_per_dp_rank"),
        ("absent", WillfitError, "no function absent"),
        ("foreign", NotModelledError, "FluxTrainer"),
    ],
)
def test_a_function_that_cannot_be_read_says_why(recipe, function, error, message):
    with pytest.raises(error, match=message):
        recipe(function)


def test_a_checkouts_registry_wins_over_the_stock_config(check_files):
    line = "--gpus H100 -- NGPU=1 CONFIG=llama3_debugmodel ./run_train.sh"
    by_flags = check_files(f"{line} --training.local_batch_size 2 activation-checkpoint:none")
    edited = check_files(line, {"torchtitan/models/llama3/config_registry.py": REGISTRY})
    assert edited["gpu"] == by_flags["gpu"]


@pytest.mark.parametrize("ending", ["", "activation-checkpoint:none"])
def test_a_plan_ends_with_the_subcommand(willfit, ending):
    job = "NGPU=1 MODULE=qwen3 CONFIG=qwen3_0_6b ./run_train.sh --training.local_batch_size 1 --training.seq_len 32768"
    shown = willfit(f"plan --gpus L4 -- {job} {ending}").out
    command = shown.replace("\\\n", " ").partition("Run: ")[2].splitlines()[0]
    assert command.endswith(" activation-checkpoint:full")
    assert command.count("activation-checkpoint") == 1
