"""Random programs that parse, since damaged text seldom gets past the parser to the evaluator."""

import re
from keyword import iskeyword
from random import Random

from validation.fuzz.damage import FRACTIONS, NUMBERS, core_words

# <NAME> stands for any of that rule's choices. A rule's first choice ends the recursion.
Grammar = dict[str, list[str]]


def choices(written: str) -> list[str]:
    return re.split(r"\s+;;\s+", written.strip())


def core_names(files: str) -> list[str]:
    return [word for word in core_words(files) if re.fullmatch(r"[a-z_][\w.]*\w", word) and not iskeyword(word)]


def python() -> Grammar:
    words = core_names("scripts/python/*")
    return {
        "NAME": [*"abcd" * 4, *"fKop"],
        "NUMBER": [f"({number})" for number in NUMBERS + FRACTIONS],
        "CALLED": core_names("scripts/python/builtins") * 3 + words,
        "METHOD": core_names("scripts/python/methods") * 3 + [word for word in words if "." not in word],
        "SIGN": re.findall(r"\S+", "+ - * / // % ** << >> | & ^ < == != >= in is and or"),
        "ATOM": choices("""<NAME> ;; <NAME> ;; <NUMBER> ;; <NUMBER> ;; '' ;; 'a,é/b' ;; '{} {0:>9} {x' ;; '%s %d %'
            ;; '--n' ;; '12' ;; None ;; True ;; [] ;; {} ;; [1, 'a'] ;; os.environ ;; sys.argv ;; __file__"""),
        "E": choices("""<ATOM> ;; <ATOM> ;; <ATOM> ;; (<E> <SIGN> <E>) ;; (<ATOM> <SIGN> <ATOM>) ;; (-<E>) ;; (not <E>)
            ;; (~<E>) ;; <CALLED>(<ARGS>) ;; <CALLED>(<ARGS>) ;; <E>.<METHOD>(<ARGS>) ;; <ATOM>.<METHOD>(<ARGS>)
            ;; <NAME>(<ARGS>) ;; <E>.<NAME> ;; <E>[<E>] ;; <ATOM>[<E>:<E>] ;; <ATOM>[::<E>] ;; [<E>, *<E>] ;; (<E>, <E>)
            ;; {<E>: <E>, **<E>} ;; (<E> if <E> else <E>) ;; [<E> for <NAME> in <E>] ;; (lambda a=<E>: <E>)
            ;; {a: <E> for a, b in <E>} ;; f"{<NAME>:<NAME>}{<ATOM>!r}{<NAME>:.3f}" ;; (<NAME> := <E>)"""),
        "ARGS": choices("<ATOM> ;; <E> ;; <E>, <E> ;; <E>, <E>, <E> ;; *[] ;; *<E>, **<E> ;; <E>, <METHOD>=<E>"),
        "S": choices("""<NAME> = <E> ;; <NAME> = <E> ;; <E> ;; <NAME> += <E> ;; <NAME> *= <E> ;; <NAME>[<E>] = <E>
            ;; <NAME>.<NAME> = <E> ;; a, *b, c = <E> ;; del <NAME>[<E>] ;; <NAME>.<METHOD>(<ARGS>)
            ;; p.add_argument('--n', <METHOD>=<E>, default=<E>); o = p.parse_args()"""),
        "LINE": choices("""<S> ;; <S> ;; <S> ;; <S> ;; for <NAME> in <E>:\n <S>\n <S> ;; pass
            ;; while <E>:\n <S>\n if <E>: break ;; assert <E> ;; import <NAME> ;; global <NAME>
            ;; if <E>:\n <S>\nelse:\n <S> ;; def f(a=<E>, *b, **c):\n <S>\n return <E> ;; with <E> as <NAME>:\n <S>
            ;; @dataclass\nclass K(<NAME>):\n a: int = <E>\n def __init__(o, a=1):\n  <S>
            ;; try:\n <S>\nexcept Exception:\n <S>"""),
        "START": [
            "import argparse, collections, json, math, os, sys\nfrom dataclasses import *\nfrom pathlib import Path\n"
            "from trl import SFTConfig, SFTTrainer\n"
            "a, b, c, d, p = 3, 'x-é', [1, 2], {'k': 1}, argparse.ArgumentParser()\n"
            + "<LINE>\n" * 6
            + "SFTTrainer('gpt2', args=SFTConfig(run_name=<E>, fsdp_config=<NAME>)).train()\n"
        ],
    }


def shell() -> Grammar:
    words = core_words("scripts/shell/*", "clusters/docker", "clusters/slurm", "clusters/gcsfuse")
    return {
        "NAME": ["A", "B", "L", "SLURM_NNODES"],
        "NUMBER": [str(number) for number in NUMBERS],
        "TOOL": [word for word in words if re.fullmatch(r"[a-z][a-z-]*", word)],
        "FLAG": [word for word in words if word.startswith("-")],
        "SIGN": re.findall(r"\S+", "+ - * / % ** << >> & ^ < == && ,"),
        "EDIT": re.findall(r"\S+", ":- := :+ :? - # ## % %% / // ^^ ,, :"),
        "SUM": choices("""<NUMBER> ;; <NAME> ;; $<NAME> ;; <SUM> <SIGN> <SUM> ;; <NUMBER> <SIGN> <NUMBER> ;; (<SUM>)
            ;; -<SUM> ;; <NAME>++ ;; <NAME> *= <SUM> ;; <SUM> ? <SUM> : <SUM>"""),
        "W": choices("""<NUMBER> ;; <FLAG> ;; $<NAME> ;; "$<NAME>/é" ;; '' ;; a/*.b ;; ${<NAME><EDIT><W>} ;; $((<SUM>))
            ;; ${<NAME>:<NUMBER>:<NUMBER>} ;; ${L[<SUM>]} ;; "${L[@]}" ;; ${#<NAME>} ;; ${!<NAME>} ;; $(<C>) ;; "$@"
            ;; $1 ;; ${@:<NUMBER>} ;; {<NUMBER>..<NUMBER>} ;; ${<NAME>/<W>/<W>} ;; $<NAME>$<NAME> ;; job.sh"""),
        "C": choices("""<NAME>=<W> ;; <NAME>+=<W> ;; L=(<W> <W>) ;; L[<SUM>]=<W> ;; export <NAME>=<W> ;; <TOOL>
            ;; <TOOL> <W> ;; <TOOL> <W> <W> <W> ;; seq <W> <W> <W> ;; shift <W> ;; f <W> ;; ((<SUM>)) ;; <C> | <C>
            ;; [ <W> <FLAG> <W> ] && <C> ;; [[ <W> == <W> ]] || <C> ;; eval "<C>" ;; echo <W> > ds.json"""),
        "LINE": choices("""<C> ;; <C> ;; <C> ;; for <NAME> in <W> <W>; do <C>; done ;; while <C>; do <C>; done
            ;; for ((A=<SUM>; <SUM>; <SUM>)); do <C>; done ;; if <C>; then <C>; else <C>; fi ;; f() { <C>; <C>; }
            ;; case <W> in <W>) <C>;; esac ;; cat > ds.json <<END\n{"a": <W>}\nEND"""),
        "WRAP": choices("env ;; srun <FLAG> <W> ;; docker run <FLAG> <W> image ;; <TOOL> <W> ;; A=<W>"),
        "START": [
            "#SBATCH <FLAG>=<NUMBER>\nA=3; B=a/b.c; L=(1 2)\n"
            + "<LINE>\n" * 3
            + "<WRAP> trl sft --model_name_or_path gpt2 --run_name <W> <W>\n"
        ],
    }


def expand(rng: Random, grammar: Grammar, rule: str = "START", depth: int = 0) -> str:
    chosen = grammar[rule][0] if depth > 4 and rule in ("E", "ARGS", "SUM", "W", "C") else rng.choice(grammar[rule])
    return re.sub(r"<([A-Z]+)>", lambda inner: expand(rng, grammar, inner[1], depth + 1), chosen)
