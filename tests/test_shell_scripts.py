"""The launch command that a shell script comes to."""

import shutil
import subprocess

import pytest

from willfit.errors import BadInputError


@pytest.mark.skipif(not shutil.which("bash"), reason="compares with bash itself")
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("A=1; B=\"x $A\"; C='$A'", '$B "$B" $C a\\ b "q\\"q" \'\' z'),
        ("A=; : ${D:=5}", "${A:-1} ${A-2}x ${B-3} ${A:+no}y ${D:+yes} $D"),
        ("M=org/Name-7B.bin", "${M##*/} ${M%.*} ${M%%-*} ${M#org} ${M//-/_} ${M,,} ${#M} $(basename $M)"),
        ("A=(a 'b c'); A+=(d); S=x; S+=y", '"${A[@]}" ${A[1]} ${#A[@]} $S'),
        ("G=128; N=8; ((N++)); M=$((G / N % 5))", "$M $((2 + 3 * 4)) $(( (G > 1 ? 2 : 3) << 2 )) $(($N - 1))"),
        ('if [ -z "$U" ] && [[ 2 -gt 3 ]]; then X=a; elif [ "$U" != b ]; then X=b; else X=c; fi', "$X"),
        ("S=7b; case $S in 1b|3b) X=a;; *b) X=b;; *) X=c;; esac", "$X"),
        ("X=; for i in 1 2 3; do [ $i = 2 ] && continue; X=$X$i; done", "$X"),
        ("X=0; for ((i = 0; i < 4; i++)); do X=$((X + i)); done; while [ $X -lt 9 ]; do X=$((X + 2)); done", "$X"),
        ('f() { X="$1$#"; }; f a b; (X=lost); Y=$(echo "$X" )', "$X $Y"),
        ("X=$(cat <<EOF\nb $((1 + 1))\nEOF\n)", "$X"),
        ("X=1; f() { local X=2; }; f", "$X"),
    ],
)
def test_words_are_what_bash_makes_them(gather, code, words):
    real = subprocess.run(["bash", "-c", f"{code}\nprintf '%s\\n' . {words}"], capture_output=True, text=True, env={})
    assert gather({"job.sh": f"{code}\npython train.py --x . {words}"})["x"] == real.stdout.splitlines()


def test_an_sbatch_file_gives_its_training_command(gather):
    script = """
        #!/bin/bash
        #SBATCH --gres=gpu:4
        set -euo pipefail
        module load cuda && source ~/.bashrc
        export OMP_NUM_THREADS=8 RUN=$(date +%s)
        LOCAL=1
        command -v torchrun || exit 1
        python prepare_data.py --rows 1
        ARGS=(
          --bf16  # on
          --per_device_train_batch_size ${BATCH:-4}
        )
        A=b srun -N 1 --cpus-per-task=8 uv run torchrun --nproc_per_node $(nvidia-smi -L | wc -l) \\
          train.py "${ARGS[@]}" > log 2>&1 --seed 1 | tee out &
        python evaluate.py --rows 2
    """
    job = gather({"job.sbatch": script}, gpus="4xH100")
    assert job.program == ["python", "train.py"]
    assert {key: job[key] for key in job.settings} == {
        "env.OMP_NUM_THREADS": "8",
        "env.RUN": ...,
        "env.A": "b",
        "launcher.nproc_per_node": "4",
        "bf16": True,
        "per_device_train_batch_size": "4",
        "seed": "1",
        "cluster.nodes": 1,
    }
    assert job.settings["per_device_train_batch_size"]["where"] == "job.sbatch:11"


def test_arguments_and_variables_reach_the_script(gather):
    script = """
        if [ $# -lt 1 ]; then echo usage; exit 1; fi
        MODEL=$1; shift
        while [[ $# -gt 0 ]]; do case $1 in --rows) ROWS=$2; shift 2;; *) shift;; esac; done
        python train.py --model $MODEL --rows ${ROWS:-1} --length $LENGTH
    """
    job = gather({"job.sh": script})
    assert (job["model"], job["rows"], job["length"]) == (..., "1", ...)
    job = gather({"job.sh": script}, "-- LENGTH=9 bash job.sh org/m --rows 3")
    assert (job["model"], job["rows"], job["length"]) == ("org/m", "3", "9")
    assert gather({"job.sh": script}, "--set env.LENGTH=7 -- org/m")["length"] == "7"


def test_a_condition_that_cannot_be_known_leaves_its_values_unknown(gather):
    script = """
        FLAGS="--a 1"; B=1; C=1
        if [ -f big ]; then B=2; FLAGS="$FLAGS --more"; fi
        [ -d data ] || { C=2; exit 1; }
        python train.py --b $B --c $C $FLAGS
    """
    job = gather({"job.sh": script})
    assert (job["a"], job["b"], job["c"]) == ("1", ..., "1")
    assert job.assumptions == ["$FLAGS at job.sh:4 adds no flags."]


def test_here_documents_become_the_files_of_the_job(gather, tmp_path):
    script = """
        ROWS=3
        cat > job.yaml <<EOF
        rows: $ROWS
        EOF
        cat <<'EOF' >> job.yaml
        name: $ROWS
        EOF
        trl sft --config job.yaml
    """
    job = gather({"job.sh": script})
    assert (job["rows"], job["name"], job.settings["rows"]["where"]) == (3, "$ROWS", "job.sh:3")
    assert not (tmp_path / "job.yaml").exists()
    job = gather({"job.sh": "N=2\npython - <<EOF\nfrom vllm import LLM\nLLM('m', max_num_seqs=$N)\nEOF\n"})
    assert (job.entry, job["max_num_seqs"], job.settings["model"]["where"]) == ("LLM", 2, "job.sh:4")


def test_other_scripts_and_folders_are_followed(gather):
    files = {
        "run/job.sh": 'source "$(dirname "$0")/sizes.sh"\nCMD="python train.py --rows $ROWS"\ncd src\nbash -c "$CMD"',
        "run/sizes.sh": "pip install -q trl==0.20.0\nROWS=5",
        "src/train.py": "import sys\nTrainer('m', TrainingArguments(x=sys.argv[2]))",
        "train.py": "Trainer('m', TrainingArguments(x='another'))",
    }
    job = gather(files)
    assert (job["x"], job.installs) == ("5", ["trl==0.20.0"])


def test_of_a_sweep_the_first_job_is_read(gather):
    job = gather({"job.sh": "for n in 2 4; do\n  python train.py --rows $n\ndone"})
    assert (job["rows"], job.assumptions) == ("2", ["The script starts 2 jobs. This is the first, at job.sh:2."])


def test_a_pasted_command_is_put_together_again(gather):
    job = gather({"job.sh": 'torchrun\r\n--nnodes="2"\r\ntrain.py\r\n--a 1 \\ # one\r\n--b \\\r\n\r\necho done \\'})
    assert (job.program, job["launcher.nnodes"], job["a"], job["b"]) == (["python", "train.py"], "2", "1", True)
    assert "each needs a backslash" in job.assumptions[0]


def test_a_flag_has_the_bytes_of_its_value(gather):
    script = "N=2\npython train.py --a 16 --b $N --c $((N * 2))"
    found = [gather({"job.sh": script}).settings[key] for key in "abc"]
    assert [script[slice(*one["span"])] for one in found] == ["16", "$N", "$((N * 2))"]
    assert [one["origin"] for one in found] == ["literal", "variable", "expression"]


@pytest.mark.parametrize(
    "code",
    [
        "f() { f; }; f",
        "source job.sh",
        "while true; do A=$A$A.; done",
        "A=(a); for i in $(seq 99); do A=(${A[@]} ${A[@]}); done",
    ],
)
def test_what_is_endless_is_cut_short(gather, code):
    assert gather({"job.sh": f"{code}\npython train.py --x 1"})["x"] == "1"


@pytest.mark.parametrize(
    ("content", "where", "cause"),
    [
        ('A=1\npython train.py --name "open\n', "job.sh:2", "broken shell"),
        ("A=1\nif true; then\n  B=2\n", "job.sh:", "broken shell"),
        ("echo hello", "job.sh", "no command that starts a job"),
        ("A=1\ntorchrun --nproc_per_node 2", "job.sh:2", "no script to start"),
    ],
)
def test_a_broken_script_is_refused_at_its_place(gather, content, where, cause):
    with pytest.raises(BadInputError, match=cause) as caught:
        gather({"job.sh": content})
    assert caught.value.where.startswith(where)
