import textwrap
from pathlib import Path

import pytest

from willfit.errors import BadInputError

GIB = 2**30
EXAMPLES = Path(__file__).parent.parent / "examples"
FLAGS = "--model_name_or_path Qwen/Qwen2.5-0.5B --max_length 64 --bf16"
TRAIN = f"train.py {FLAGS}"


def machine(answer):
    return answer["gpu"]["name"], answer["job"]["ranks"], answer["host"]["capacity_bytes"]


def assumed(answer):
    return " ".join(answer["assumptions"])


def sbatch(directives, command):
    return {"job.sbatch": "#!/bin/bash\n" + "".join(f"#SBATCH {line}\n" for line in directives) + command + "\n"}


TORCHRUN = f"srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $SLURM_GPUS_ON_NODE {TRAIN}"
TWO_NODES = ["-N 2", "--gres=gpu:h100:4  # of eight", "--mem=200G"]


def test_sbatch_lines_are_the_machine(check_files):
    answer = check_files("job.sbatch", sbatch(TWO_NODES, TORCHRUN))
    assert machine(answer) == ("H100", 8, 200 * GIB)
    assert "200.0 GiB of RAM (job.sbatch:4)" in assumed(answer)


def test_options_win_over_sbatch_flags_and_those_over_the_file(check_files):
    files = sbatch(TWO_NODES, TORCHRUN)
    assert machine(check_files("-- sbatch -N3 --mem 1T job.sbatch", files)) == ("H100", 12, 1024 * GIB)
    line = "--gpus L40S --nodes 4 --host-ram 64GiB -- sbatch -N3 job.sbatch"
    assert machine(check_files(line)) == ("L40S", 16, 64 * GIB)
    assert check_files("job.sbatch --gpus 2xL40S")["job"]["ranks"] == 4


def test_each_task_of_srun_is_a_rank(check_files):
    files = sbatch([*TWO_NODES, "--ntasks-per-node=4"], f"srun python {TRAIN}")
    assert check_files("job.sbatch", files)["job"]["ranks"] == 8
    assert check_files(f"-- srun -N2 -n4 --gpus-per-task=h100:1 python {TRAIN}")["job"]["ranks"] == 4


def test_a_launcher_for_each_task_is_an_error(check_files):
    answer = check_files("job.sbatch", sbatch([*TWO_NODES, "--ntasks-per-node=4"], TORCHRUN))
    assert [(one["code"], one["where"]) for one in answer["findings"]] == [("too-many-ranks", "job.sbatch:5")]


def test_a_helper_step_and_unset_arguments_leave_the_job_alone(check_files):
    command = f"""
        srun -N1 --mem=1G hostname
        CMD="torchrun --nnodes $SLURM_NNODES --nproc_per_node 4 {TRAIN}"
        srun $SRUN_ARGS --jobid $SLURM_JOB_ID bash -c "$CMD"
    """
    assert machine(check_files("job.sbatch", sbatch(TWO_NODES, command))) == ("H100", 8, 200 * GIB)


def test_what_slurm_and_torchrun_would_not_do_is_said(check_files):
    files = sbatch(TWO_NODES, f"module load cuda\n#SBATCH --mem=1G\nsrun torchrun --nproc_per_node 4 {TRAIN}")
    answer = check_files("job.sbatch", files)
    assert machine(answer) == ("H100", 4, 200 * GIB)
    assert "ignores #SBATCH from job.sbatch:6" in assumed(answer)
    assert "each node trains by itself" in assumed(answer)


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("--gres=gpu:512", "which kind"),
        ("--gres=gpu:a100:2", "its size"),
        ("--mem=lots", "not a size"),
        ("--nodes=two", "not a count"),
        ("\N{EN DASH}-nodes=2", "dash"),
    ],
)
def test_a_bad_directive_is_named_with_its_line(check_files, directive, cause):
    with pytest.raises(BadInputError, match=cause) as caught:
        check_files("job.sbatch", sbatch(["-J name", directive], TORCHRUN))
    assert caught.value.where == "job.sbatch:3"


def test_docker_run_limits_the_job_inside_it(check_files):
    line = f"--gpus H100 -- docker run --rm -it --gpus '\"device=0,1\"' -m 32g image accelerate launch {TRAIN}"
    answer = check_files(line)
    assert machine(answer) == ("H100", 2, 32 * GIB)
    assert "64 MiB of /dev/shm" in assumed(answer)
    assert "8.0 GiB of /dev/shm" in assumed(check_files(line.replace("--rm", "--shm-size=8g")))
    assert "of /dev/shm (" not in assumed(check_files(line.replace("--rm", "--ipc host")))


def test_a_container_sees_its_mounts_and_only_the_variables_that_are_passed(gather):
    script = """
        export KEPT=1 LOST=2
        docker run -e KEPT --env OWN=3 -v "$PWD/code":/app -w /app image bash -c "sh /app/inner.sh"
    """
    job = gather({"job.sh": script, "code/inner.sh": "python train.py --config /x/app/a --rows $OWN"})
    assert {key: job[key] for key in job.settings} == {
        "env.KEPT": "1",
        "env.OWN": "3",
        "config": "/x/app/a",
        "rows": "3",
    }


def test_an_engines_image_gives_its_command_and_its_version(check_files):
    answer = check_files("--gpus H100 -- docker run -p 80:80 vllm/vllm-openai:v0.10.0 --model Qwen/Qwen2.5-0.5B")
    assert answer["versions"]["vllm"]["version"] == "0.10.0"


def test_the_examples_manifest_gives_machine_job_and_versions(check_files):
    answer = check_files(str(EXAMPLES / "pytorchjob.yaml"))
    assert machine(answer) == ("H100", 16, 900 * GIB)
    assert answer["versions"]["megatron-core"]["version"] == "0.8.0"
    assert f"64.0 GiB of /dev/shm ({EXAMPLES}/pytorchjob.yaml:31)" in assumed(answer)


def pod(container, rest=""):
    return (
        "apiVersion: v1\nkind: Pod\nspec:\n  nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}\n"
        "  containers:\n  - resources: {limits: {nvidia.com/gpu: 2, memory: 100G}}\n"
        + textwrap.indent(textwrap.dedent(container).strip(), "    ")
        + "\n"
        + rest
    )


def test_a_manifests_words_and_script_lines_keep_their_places(gather):
    words = """
        env: [{name: ROWS, value: "3"}, {name: KEY, valueFrom: {secretKeyRef: {name: a}}}]
        command: [python, train.py]
        args:
        - --seed=1
        - --rows
        - $(ROWS)
    """
    job = gather({"pod.yaml": pod(words)})
    assert (job["rows"], job.settings["rows"]["where"], job["env.KEY"]) == ("3", "pod.yaml:12", ...)
    script = "command:\n- /bin/sh\n- -ec\n- |\n  cd /app\n  python train.py \\\n    --rows 5"
    assert gather({"pod.yaml": pod(script)}).settings["rows"]["where"] == "pod.yaml:13"


def test_a_config_map_in_the_same_file_is_the_jobs_config(gather):
    container = "command: [trl, sft, --config, /etc/job/a.yaml]\nvolumeMounts: [{name: job, mountPath: /etc/job}]"
    rest = """\
          volumes: [{name: job, configMap: {name: settings}}]
        ---
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: settings}
        data:
          a.yaml: |
            seed: 1
            max_length: 77
        ---
    """
    job = gather({"pod.yaml": pod(container, textwrap.dedent(rest))})
    assert (job["max_length"], job.settings["max_length"]["where"]) == (77, "pod.yaml:17")


def test_a_pod_that_only_waits_is_the_machine_of_another_job(check_files):
    files = {"pod.yaml": pod("command: [sleep, infinity]")}
    answer = check_files(f"pod.yaml -- trl sft {FLAGS}", files)
    assert machine(answer) == ("A100-80GB", 2, 100 * 10**9)
    assert "64 MiB of /dev/shm (pod.yaml:6)" in assumed(answer)
    with pytest.raises(BadInputError, match="no command that starts a job") as caught:
        check_files("pod.yaml")
    assert caught.value.where == "pod.yaml:7"


def test_a_skypilot_task_gives_machine_job_and_versions(check_files):
    task = f"""
        resources:
          accelerators: A100:4
          memory: 32+
        num_nodes: 3
        envs:
          LENGTH: 128
        setup: pip install transformers==4.51.3
        run: |
          torchrun --nnodes $SKYPILOT_NUM_NODES --nproc_per_node $SKYPILOT_NUM_GPUS_PER_NODE \\
            {TRAIN} --max_length $LENGTH
    """
    answer = check_files("task.yaml", {"task.yaml": task})
    assert machine(answer) == ("A100-40GB", 12, None)
    assert answer["versions"]["transformers"]["version"] == "4.51.3"
    assert "x 128 tokens" in answer["job"]["summary"]


def test_a_plan_edits_a_containers_command_and_never_the_keys_of_a_manifest(willfit):
    line = "plan --json --no-environment --gpus L4 -- docker run vllm/vllm-openai:v0.10.0 --model Qwen/Qwen3-8B"
    assert willfit(line).json["plans"][0]["command"].startswith(line.partition(" -- ")[2] + " --")
    answer = willfit(f"plan --json --no-environment --gpus A100-40GB {EXAMPLES}/pytorchjob.yaml").json
    plan = answer["plans"][0]
    changed = [line for line in plan["diff"].splitlines()[2:] if line.startswith("+")]
    assert all("--" in line for line in changed)
    assert len(changed) + len(plan["by_hand"]) == len(plan["changes"])
